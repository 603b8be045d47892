"""What is worth knowing of a call on constants alone: a uniform result, or a distance from a zero state."""

from typing import Any

from energy_profiler.graph import PARAMETER, Value
from energy_profiler.lowering.aten.rule import values_in
from energy_profiler.lowering.builder import SELECT, Builder, tensor
from energy_profiler.lowering.elementwise import elementwise

_KEEP_UNIFORM = ("neg", "mul", "div", "to", "_to_copy", "type_as")
_DIFFERENCES = ("sub", "subtract", "rsub", "add")
_NORMS = ("norm", "linalg_vector_norm", "linalg_norm")
_DISTANCES = ("cdist", "_cdist_forward", "pairwise_distance")


def fill(name: str, args: list[Any]) -> float | None:
    """The number in every element of the result, if the call casts, negates or scales a uniform constant."""
    if name not in _KEEP_UNIFORM or (first := _number(args[0])) is None:
        return None
    if name in ("mul", "div"):
        second = _number(args[1])
        return None if not second else first * second if name == "mul" else first / second
    return -first if name == "neg" else first


def _number(argument: Any) -> float | None:
    if type(argument) is Value:
        return argument.storage.fill
    return argument if isinstance(argument, int | float) else None


# A recurrent layer's zero first state is constant, but the deployed loop takes its distance like any other's.
# A zero that is added to or taken from a weight is usually no state, so that waits for the absolute value.


def note_difference(builder: Builder, name: str, args: list[Any], result: Value) -> None:
    if name in _DIFFERENCES and (pair := _state_and_weight(args)):
        state, weight = pair
        # A state meets several filters. A zero point or a penalty's target meets each weight once.
        is_row = state.shape[-1:] == weight.shape[-1:] and 1 < state.stored_elements < weight.storage.elements
        if is_row or result.elements > weight.stored_elements:
            builder.state_differences[result] = pair


def with_live_state(builder: Builder, name: str, args: list[Any], kwargs: dict[str, Any]) -> list[Any] | None:
    """If the call takes an L1 distance from a zero state, its arguments with that state as an activation."""
    if name in _DISTANCES:
        if _order(args[2:], kwargs) == 1 and (pair := _state_and_weight(args)):
            return [_live(builder, pair[0]), pair[1], *args[2:]]
    elif name in ("abs", "absolute") or (name in _NORMS and _order(args[1:], kwargs) == 1):
        difference = args[0]
        if pair := builder.state_differences.get(difference.storage):
            state, weight = _live(builder, pair[0]), pair[1]
            return [elementwise(builder, "sub", difference.shape, difference.dtype, state, weight), *args[1:]]
    return None


def _order(rest: list[Any], kwargs: dict[str, Any]) -> Any:
    return rest[0] if rest else kwargs.get("p", kwargs.get("ord"))


def _state_and_weight(args: list[Any]) -> tuple[Value, Value] | None:
    pair = sorted(values_in(args[:2]), key=lambda value: value.role)
    is_pair = len(pair) == 2 and pair[0].storage.fill == 0 and pair[1].role == PARAMETER
    return (pair[0], pair[1]) if is_pair else None


def _live(builder: Builder, state: Value) -> Value:
    """No operator writes it, so it takes no RAM, as in a cell that multiplies."""
    whole = builder.live_states.setdefault(state.storage, tensor(state.storage.shape, state.dtype))
    return builder.view(whole, state.shape, SELECT)
