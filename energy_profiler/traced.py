"""A model at a known input, ready to be priced on any hardware."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from energy_profiler.graph import Graph
from energy_profiler.inputs import Input

Guess = Literal["input", "architecture"]


class Traced(Struct, frozen=True):
    graph: Graph
    inputs: list[Input]
    other_sizes: list[Graph]  # the same model at other common sizes, when its size was assumed
    guessed: tuple[Guess, ...] = ()
    name: str = ""
    architecture: str | None = None
    guessed_arch: str | None = None
    what_if: tuple[str, ...] = ()

    @property
    def batch(self) -> int:
        return self.inputs[0].shape[0] if self.inputs and len(self.inputs[0].shape) > 1 else 1

    def after(self, change: Callable[[Graph], Graph]) -> "Traced":
        return replace(self, graph=change(self.graph), other_sizes=list(map(change, self.other_sizes)))
