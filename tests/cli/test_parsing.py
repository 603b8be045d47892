"""The command line follows the usual conventions of GNU tools."""

from pathlib import Path
from typing import Annotated

import pytest

from energy_profiler.cli.command import Argument, Command, Option, UsageError
from energy_profiler.errors import ProfileError


def parsed(*words):
    found = {}

    def function(
        files: Annotated[list[str], Argument("FILE")],
        output: Annotated[Path | None, Option("-o", "--output", help="")] = None,
        top: Annotated[int | None, Option("--top", min=1, help="")] = None,
        tags: Annotated[list[str] | None, Option("--tag", help="")] = None,
        fit: Annotated[bool, Option("--fit", help="")] = False,
    ):
        given = {"files": files, "output": output, "top": top, "tags": tags, "fit": fit}
        found.update({name: value for name, value in given.items() if value})

    command = Command(function)
    command.call(command.parse(words))
    return found


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("a --top 3 b", {"files": ["a", "b"], "top": 3}),
        ("--top=3 --top 3 --fit --fit a", {"files": ["a"], "top": 3, "fit": True}),
        ("a -ox=y", {"files": ["a"], "output": Path("x=y")}),
        ("- -o -", {"files": ["-"], "output": Path("-")}),
        ("a --tag -5% --tag=k=v --tag= --tag --fit", {"files": ["a"], "tags": ["-5%", "k=v", "", "--fit"]}),
        ("--fit -- --top -- -h", {"files": ["--top", "--", "-h"], "fit": True}),
    ],
)
def test_what_is_understood(words, expected):
    assert parsed(*words.split()) == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--fit", "Missing argument 'FILE'"),
        ("a --top", "'--top' requires an argument"),
        ("a --top x", "'x' is not a whole number"),
        ("a --top 0", "0 is less than 1"),
        ("a --fit=1", "'--fit' does not take a value"),
        ("a --out x", r"No such option: --out \(Possible options: .*--output"),
        ("a -x", "No such option: -x"),
        ("a -o x --output y", "--output takes one value here, but was given 'x' and 'y'"),
    ],
)
def test_what_is_refused(words, message):
    with pytest.raises((UsageError, ProfileError), match=message):
        parsed(*words.split())
