"""What a rule for an ATen operator looks like."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec import Struct

from energy_profiler.ir.graph import Value

# A rule takes the builder, its results' shapes and dtypes, then the operator's own arguments with
# Values for tensors. It returns a Value for each result; any that it leaves out are by-products.
# An argument that the schema makes optional has the schema's name, since it may be passed by that name.
Rule = Callable[..., Value | Sequence[Value]]
Results = Sequence[Value]


class Packed(Struct, frozen=True):
    """The weights inside a quantised layer's opaque parameter object."""

    weights: tuple[Value, ...]
    biases: tuple[Value, ...]
    stride: tuple[int, ...] = (1,)
    groups: int = 1
    transposed: bool = False


def table(*entries: tuple[str, Rule]) -> dict[str, Rule]:
    """Map each of the space-separated operator names to its rule."""
    return {name: rule for names, rule in entries for name in names.split()}


def values_in(arguments: Iterable[Any]) -> tuple[Value, ...]:
    found: list[Value] = []
    for argument in arguments:
        if type(argument) is Value:
            found.append(argument)
        elif type(argument) in (list, tuple):
            found += values_in(argument)
        elif type(argument) is Packed:
            found += argument.weights + argument.biases
    return tuple(found)


def per_axis(sizes: int | Sequence[int], axes: int) -> tuple[int, ...]:
    """ATen lets one size stand for every axis."""
    listed = (sizes,) if isinstance(sizes, int) else tuple(sizes)
    return listed * axes if len(listed) == 1 else listed


def axis_length(value: Value, dim: int) -> int:
    return value.shape[dim] if value.shape else 1
