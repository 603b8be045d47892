"""A tensor in a file: its shape and where its bytes are."""

from pathlib import Path

from msgspec import Struct

from energy_profiler.errors import ProfileError
from energy_profiler.lowering.shapes import within_limits
from energy_profiler.readers.request import FETCH_IT


class Stored(Struct, frozen=True):
    shape: tuple[int, ...]
    dtype: str
    path: Path
    span: range = range(0)  # of its storage in the file; empty if it was saved without values
    offset: int = 0  # into the storage, in elements
    stride: tuple[int, ...] | None = None  # None if it is contiguous

    def __post_init__(self) -> None:
        if not (all(type(size) is int for size in self.shape) and within_limits(self.shape)):
            raise ProfileError(f"is damaged: a tensor has a negative size or over 2^56 elements; {FETCH_IT}")


Weights = dict[str, Stored]
