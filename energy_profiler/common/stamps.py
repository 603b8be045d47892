"""Tells that a file has changed without reading it."""

import os
from typing import NamedTuple


class Stamp(NamedTuple):
    """Any write changes it. A tool that puts back a file's time of modification cannot put back its ``changed_ns``."""

    size: int
    modified_ns: int
    changed_ns: int
    inode: int


def stamp(path: str) -> Stamp:
    status = os.stat(path)  # noqa: PTH116 (making a Path takes longer than the call)
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
