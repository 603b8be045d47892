"""Turn what a user names as MODEL into something to count. Importing this loads no torch."""

import os
from importlib import import_module
from pathlib import Path

from msgspec.structs import replace

from energy_profiler.common import process
from energy_profiler.common.lock import ONE_AT_A_TIME
from energy_profiler.errors import ProfileError, first_line
from energy_profiler.readers.opened import OpenedGraph, OpenedModule
from energy_profiler.readers.request import Request, unused_arch

__all__ = ["OpenedGraph", "OpenedModule", "beside", "is_library", "open_model"]

_LIBRARIES = ("zoo", "torchvision", "timm", "hf")


def is_library(spec: str) -> bool:
    return spec.lower().startswith(tuple(f"{library}:" for library in _LIBRARIES))


def beside(folder: Path, spec: str) -> str:
    """A MODEL that a file in ``folder`` names."""
    return spec if not spec or is_library(spec) else str(folder / os.path.expanduser(spec))  # noqa: PTH111


def open_model(
    spec: str | os.PathLike[str], *, arch: str | None = None, trust: bool = False
) -> OpenedModule | OpenedGraph:
    """Open a file, a folder, ``file.py:name``, ``zoo:NAME``, ``torchvision:NAME``, ``timm:NAME`` or ``hf:ORG/NAME``.

    ``arch`` supplies the architecture or the classes that a file lacks. ``trust`` lets a file run its code.
    """
    if trust:
        process.share()
    with ONE_AT_A_TIME:
        return _open(os.fspath(spec), arch, trust)


def _open(text: str, arch: str | None, trust: bool) -> OpenedModule | OpenedGraph:
    if "\0" in text + (arch or ""):
        raise ProfileError("the model's name or --arch holds a NUL character; correct it")
    if not text.strip():
        raise ProfileError("no model was named; give a file, file.py:name or zoo:addlight")
    # os.path, unlike Path, answers instead of raising for an overlong name or an unknown ~user.
    path = os.path.expanduser(text)  # noqa: PTH111
    local = os.path.expanduser(text[3:].strip())  # noqa: PTH111
    if text.lower().startswith("hf:") and not os.path.exists(path) and os.path.exists(local):  # noqa: PTH110
        path = local
    if not os.path.exists(path) and (built := _build_named(text, path)):  # noqa: PTH110
        return replace(built, assumptions=built.assumptions + unused_arch(arch))

    from energy_profiler.readers.files import open_file

    try:
        return open_file(Request(Path(path), arch, trust, open_model))
    except OSError as error:
        raise ProfileError(f"cannot read {text!r}: {error.strerror or first_line(error)}; check the path") from error


def _build_named(text: str, path: str) -> OpenedModule | None:
    library, colon, name = text.partition(":")
    if not colon:
        return None
    if library.lower() in _LIBRARIES:
        opened: OpenedModule = import_module(f"{__name__}.from_{library.lower()}").build(name.strip())
        return opened
    source, _, name = path.rpartition(":")
    if source.lower().endswith(".py"):
        from energy_profiler.readers.source import open_source

        return open_source(Path(source), name.strip())
    # A single letter before the colon is a Windows drive.
    if len(library) > 1 and library.isidentifier():
        raise ProfileError(
            f"{text!r} is no file and {library!r} is no known source; "
            "use zoo:NAME, torchvision:NAME, timm:NAME, hf:ORG/NAME or file.py:name"
        )
    return None
