"""Which parameters ``--train`` names."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import TypeVar

from energy_profiler.errors import ProfileError, suggest

Parameter = TypeVar("Parameter")


def chosen(named: Sequence[tuple[str, Parameter]], globs: Sequence[str]) -> list[Parameter]:
    """A glob that matches a layer matches all that is inside it. Without any, every parameter is chosen."""
    found = []
    for glob in globs or ["*"]:
        matches = [one for name, one in named if fnmatchcase(name, glob) or fnmatchcase(name, f"{glob}.*")]
        if globs and not matches:
            names = dict.fromkeys(part for name, _ in named for part in (name.rpartition(".")[0] or name, name))
            like = f", such as {named[-1][0]!r}" if named else ""
            raise ProfileError(
                f"--train names {glob[:80]!r}, which matches no parameter in floats; {suggest(glob, names)}"
                f"give the name of a layer or a parameter{like}"
            )
        found += matches
    return found
