"""A function as a command: its annotated parameters are the options, and its docstring is the help.

typer and click take longer to import than a TFLite file takes to profile. argparse drops a repeated value, takes
abbreviations, and refuses a value that starts with a dash.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from energy_profiler.errors import ProfileError


class UsageError(Exception):
    """A command line that does not parse."""


class Exit(Exception):
    def __init__(self, status: int = 0) -> None:
        self.status = status


class Option:
    """In ``Annotated[TYPE, Option(...)]``. A bool is a flag, and a list may be repeated."""

    def __init__(
        self, *flags: str, help: str, metavar: str | None = None, group: str = "Options", min: int | None = None
    ):
        self.flags, self.help, self.metavar, self.group, self.min = flags, help, metavar, group, min


class Argument(Option):
    """What is left once the options are taken out. Each command has one, which may be a list."""

    def __init__(self, metavar: str, if_several: str = "leave out the others") -> None:
        super().__init__(help="", metavar=metavar)
        self.if_several = if_several


HELP = Option("-h", "--help", help="Show this message and exit.")


class Parameter:
    def __init__(self, declared: inspect.Parameter) -> None:
        kind, option = get_args(declared.annotation)
        if get_origin(kind) in (Union, UnionType):
            (kind,) = set(get_args(kind)) - {NoneType}
        self.name, self.default = declared.name, declared.default
        self.option: Option = option
        self.is_required = declared.default is declared.empty
        self.is_list = get_origin(kind) is list
        self.kind = get_args(kind)[0] if self.is_list else kind

    def value(self, texts: Sequence[str]) -> Any:
        if not texts:
            if self.is_required:
                raise UsageError(f"Missing argument {self.option.metavar!r}")
            return self.default
        if self.is_list:
            return list(map(self._converted, texts))
        if isinstance(self.option, Argument) and len(texts) > 1:
            listed = ", ".join(map(repr, texts))
            raise ProfileError(f"expected one {self.option.metavar} but got {listed}; {self.option.if_several}")
        if len(different := dict.fromkeys(texts)) > 1:
            listed = " and ".join(map(repr, different))
            raise ProfileError(f"{self.option.flags[-1]} takes one value here, but was given {listed}; keep one")
        return self._converted(texts[0])

    def _converted(self, text: str) -> Any:
        try:
            value = self.kind(text)
        except ValueError:
            wanted = "a whole number" if self.kind is int else "a number"
            raise UsageError(f"Invalid value for {self.option.flags[-1]!r}: {text!r} is not {wanted}") from None
        if self.option.min is not None and value < self.option.min:
            raise UsageError(f"Invalid value for {self.option.flags[-1]!r}: {value} is less than {self.option.min}")
        return value


class Command:
    """A parameter without ``Annotated`` is a group: a class whose own parameters are options, and which is built."""

    def __init__(self, function: Callable[..., None], *others: Option) -> None:
        """``others`` are flags that do something instead of the command, as ``--help`` does."""
        self.function, self.others = function, (*others, HELP)
        self.parameters: list[Parameter] = []
        self._groups: dict[str, tuple[Any, list[str]]] = {}
        for declared in inspect.signature(function).parameters.values():
            if get_origin(declared.annotation) is Annotated:
                self.parameters.append(Parameter(declared))
            else:
                members = inspect.signature(declared.annotation).parameters
                self.parameters += map(Parameter, members.values())
                self._groups[declared.name] = declared.annotation, list(members)
        self.argument = next(each for each in self.parameters if isinstance(each.option, Argument))

    def parse(self, words: Sequence[str]) -> dict[Option | None, list[str]]:
        """What was written for each option, and under None, the other words."""
        given: dict[Option | None, list[str]] = {}
        for option, text in self._read(iter(words)):
            given.setdefault(option, []).append(text)
        return given

    def call(self, given: dict[Option | None, list[str]]) -> None:
        argument, rest = self.argument, given.get(None, [])
        values = {p.name: p.value(rest if p is argument else given.get(p.option, ())) for p in self.parameters}
        built = {name: group(**{key: values.pop(key) for key in keys}) for name, (group, keys) in self._groups.items()}
        self.function(**values, **built)

    def _read(self, words: Iterator[str]) -> Iterator[tuple[Option | None, str]]:
        takes_value = {each.option: each.kind is not bool for each in self.parameters} | dict.fromkeys(
            self.others, False
        )
        by_flag = {flag: option for option in takes_value for flag in option.flags}
        for word in words:
            if word == "--":
                yield from ((None, rest) for rest in words)
            elif word == "-" or not word.startswith("-"):
                yield None, word
            else:
                flag, joined, text = word.partition("=") if word[1] == "-" else (word[:2], word[2:], word[2:])
                if flag not in by_flag:
                    raise UsageError(f"No such option: {flag}{_near(flag, list(by_flag))}")
                if not takes_value[option := by_flag[flag]]:
                    if joined:
                        raise UsageError(f"Option {flag!r} does not take a value")
                    yield option, flag
                elif (value := text if joined else next(words, None)) is None:
                    raise UsageError(f"Option {flag!r} requires an argument")
                else:
                    yield option, value


def _near(flag: str, flags: list[str]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(flag, flags) if flag.startswith("--") else []
    return f" (Possible options: {', '.join(sorted(close))})" if close else ""
