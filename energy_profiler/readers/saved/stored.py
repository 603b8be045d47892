"""A tensor in a file: its shape and where its bytes are."""

from math import prod
from pathlib import Path

from msgspec import Struct

from energy_profiler.errors import ProfileError
from energy_profiler.ir.inputs import MAX_ELEMENTS
from energy_profiler.readers.request import FETCH_IT

_MAX_AXES = 64


class Stored(Struct, frozen=True):
    shape: tuple[int, ...]
    dtype: str
    path: Path
    span: range = range(0)  # of its storage in the file; empty if it was saved without values
    offset: int = 0  # into the storage, in elements
    stride: tuple[int, ...] | None = None  # None if it is contiguous

    def __post_init__(self) -> None:
        in_range = all(type(size) is int and 0 <= size <= MAX_ELEMENTS for size in self.shape)
        if not in_range or len(self.shape) > _MAX_AXES or prod(self.shape) > MAX_ELEMENTS:
            raise ProfileError(f"is damaged: a tensor has a negative size or over 2^40 elements; {FETCH_IT}")


Weights = dict[str, Stored]
