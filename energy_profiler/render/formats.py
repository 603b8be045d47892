"""The output formats. Backends load on use, so that JSON does not pay for rich."""

import json
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Generic, Literal, NamedTuple, TypeVar, overload

import msgspec

from energy_profiler.errors import ProfileError
from energy_profiler.render.backends import junit, spreadsheet
from energy_profiler.render.document import Document
from energy_profiler.render.screen import Screen

Content = TypeVar("Content", bound=str | bytes, covariant=True)


class Subject(NamedTuple):
    """Something to show, in the forms that formats draw on. Only the one needed is built."""

    document: Callable[[], Document]
    data: Callable[[], object]
    records: Callable[[], Sequence[spreadsheet.Record]]
    cases: Callable[[], Sequence[junit.Case]] = junit.no_cases


class Format(NamedTuple, Generic[Content]):
    extensions: tuple[str, ...]
    write: Callable[[Subject, Screen], Content]


def _table(subject: Subject, screen: Screen) -> str:
    from energy_profiler.render.backends import terminal

    return terminal.write(subject.document(), screen)


def _json(subject: Subject, _: Screen) -> str:
    # json escapes all but printable ASCII; msgspec indents several times faster than it.
    return msgspec.json.format(json.dumps(subject.data()), indent=2) + "\n"


def _markup(backend: str) -> Callable[[Subject, Screen], str]:
    return lambda subject, _: import_module(f"energy_profiler.render.backends.{backend}").write(subject.document())


def _image(format: str) -> Callable[[Subject, Screen], bytes]:
    return lambda subject, _: import_module("energy_profiler.render.backends.plots").write(subject.document(), format)


IMAGES = ("png", "svg", "pdf")
FORMATS: dict[str, Format[str | bytes]] = {
    "table": Format((".txt",), _table),
    "json": Format((".json",), _json),
    "csv": Format((".csv",), lambda subject, _: spreadsheet.write(subject.records())),
    "md": Format((".md", ".markdown"), _markup("markdown")),
    "latex": Format((".tex",), _markup("latex")),
    "html": Format((".html", ".htm"), _markup("page")),
    **{name: Format((f".{name}",), _image(name)) for name in IMAGES},
    "junit": Format((".xml",), lambda subject, _: junit.write(subject.cases())),
}


@overload
def find_format(name: Literal["table"]) -> Format[str]: ...
@overload
def find_format(name: str) -> Format[str | bytes]: ...
def find_format(name: str) -> Format[str | bytes]:
    if name not in FORMATS:
        raise ProfileError(f"unknown format {name!r}; use one of {', '.join(FORMATS)}")
    return FORMATS[name]
