"""Paths as they are shown and stored."""

import os


def relative(path: str | os.PathLike[str], start: str | os.PathLike[str] = ".") -> str:
    """With forward slashes, which every system and shell takes. On another Windows drive it can only be absolute."""
    try:
        found = os.path.relpath(path, start)
    except ValueError:
        found = os.path.abspath(path)  # noqa: PTH100
    return found.replace(os.path.sep, "/")
