"""Which files a config's paths and globs name, and where their baselines go."""

import glob
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from energy_profiler.readers import is_library


def expand(pattern: str, folder: Path) -> list[str]:
    """The models that a path or glob names, relative to ``folder`` and with forward slashes."""
    if is_library(pattern):
        return [pattern]
    file, colon, name = pattern.rpartition(":") if re.search(r"\.py:\w+$", pattern) else (pattern, "", "")
    found = [file] if (folder / file).exists() else _matches(file.replace(os.path.sep, "/"), folder)
    return sorted({plain(path) + colon + name for path in found})


def plain(path: str) -> str:
    return path if is_library(path) else Path(os.path.normpath(path)).as_posix()


def _matches(pattern: str, folder: Path) -> Iterator[str]:
    """As ``glob``, except that ``**/`` enters only the project's own folders."""
    if not (parts := re.fullmatch(r"(|.*?/)\*\*/(.+)", pattern)):
        yield from glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
        return
    for start in glob.glob(parts[1] or ".", root_dir=folder):  # noqa: PTH207
        for inner, _ in own_folders(folder / start):
            yield from (str(Path(start, inner, path)) for path in _matches(parts[2], folder / start / inner))


def own_folders(top: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder, relative to ``top``, with its files. Hidden ones and Python environments are passed over."""
    for parent, folders, files in os.walk(top, followlinks=True):
        here, inner = Path(parent), Path(parent).relative_to(top)
        # Environments hold other people's models, and .pth files that are no models at all.
        is_environment = inner.parts and ("pyvenv.cfg" in files or "conda-meta" in folders)
        is_loop = here.is_symlink() and any(here.samefile(above) for above in here.absolute().parents)
        if is_environment or (inner.parts and is_loop):
            folders.clear()
            continue
        folders[:] = [name for name in folders if name[0] != "." and name not in ("node_modules", "site-packages")]
        yield inner, [name for name in files if name[0] != "."]


def baseline_names(models: Iterable[str]) -> dict[str, str]:
    """A file name for each model. No two are alike, even to a file system that ignores case."""
    names: dict[str, str] = {}
    taken = set()
    for model in sorted(models, key=lambda model: ("--" in model, model.startswith("."), model)):
        stem = re.sub(r"[/\\:]", "--", model).lstrip(".")
        if stem.lower() in taken:
            stem += f".{zlib.crc32(os.fsencode(model)):08x}"
        taken.add(stem.lower())
        names[model] = f"{stem}.json"
    return names
