"""A model that is stored as several files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from energy_profiler.errors import ProfileError

Content = TypeVar("Content")


def read_part(read: Callable[..., Content], path: Path, *arguments: Any) -> Content:
    """``read(path, *arguments)``. An error names the part, and goes on from the model's own name."""
    try:
        return read(path, *arguments)
    except ProfileError as error:
        raise ProfileError(f"needs {path.name!r}, which {error}") from error
    except FileNotFoundError as error:
        raise ProfileError(f"needs {path.name!r}, which is missing; download it into the same folder") from error
