"""Whether a model that changed its own state costs the same on later calls as on its first."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy
from torch import Tensor, nn

from energy_profiler.capture.checks import current_site
from energy_profiler.capture.effort import effort_of
from energy_profiler.capture.places import Place
from energy_profiler.capture.recorder import Recorder
from energy_profiler.capture.state import Change, Snapshot
from energy_profiler.capture.structure import tensors_in
from energy_profiler.errors import ProfileError, first_line
from energy_profiler.ir.builder import Builder, TooLarge
from energy_profiler.ir.doubts import Code
from energy_profiler.ir.graph import PARAMETER, Value

_LATER_CALLS = 3
_DRAWS = "the model draws from a Python or NumPy generator at each call, and another draw may make it cost more"
_DECIDING = ("eq", "ne", "lt", "le", "gt", "ge", "bool", "hash", "int", "round", "floor", "floordiv", "divmod")
_MIXED = ("add", "radd", "sub", "rsub", "mul", "rmul", "mod", "truediv", "rtruediv", "pow", "rpow")
_WATCHED = (*_DECIDING, *_MIXED, "and", "neg", "abs")


class LaterCalls:
    """Calls a borrowed model again until its state settles, and raises a doubt if the work does not stay the same."""

    def __init__(self, builder: Builder, recorder: Recorder, modules: list[nn.Module]) -> None:
        self._builder, self._recorder, self._tracker, self._modules = builder, recorder, recorder.tracker, modules
        self._first = effort_of(builder.nodes)
        self._made_first = {value.storage for node in builder.nodes for value in node.outputs}
        self.kept: dict[Value, None] = {}  # the first call's activations that a later one reads

    def follow(self, call: Callable[[], Any], changes: list[Change], inputs: Iterable[Value]) -> None:
        self._made_first.update(inputs)
        with ExitStack() as undo:
            for number in range(2, 2 + _LATER_CALLS):
                snapshot = Snapshot(self._modules)
                undo.callback(snapshot.restore)
                undo.callback(snapshot.outside.restore)  # the user's own variables see one call
                snapshot.mark()
                snapshot.shared_generators.add_global()
                problem, changes = self._call_again(call, number, snapshot, changes)
                if snapshot.has_drawn():
                    self._builder.doubt(Code.DATA_DEPENDENT, _DRAWS)
                if problem:
                    self._builder.doubt(Code.STATEFUL, f"{problem}; only the first call is counted")
                if problem or all(isinstance(change.after, Tensor) for change in changes):
                    return

    def _call_again(
        self, call: Callable[[], Any], number: int, snapshot: Snapshot, earlier: list[Change]
    ) -> tuple[str | None, list[Change]]:
        """What makes the model stateful, if anything does, and what this call changed."""
        builder, tracker, reads = self._builder, self._tracker, self._recorder.looks.stored_reads
        start, known, written = len(builder.nodes), len(tracker.found), len(builder.overwritten)
        reads.clear()
        deciding: set[str] = set()
        for change in earlier:
            if type(change.after) is not bool and isinstance(change.after, int | float) and not change.is_hidden:
                _watch_number(change.place, change.after, deciding)
        try:
            call()
        except TooLarge:
            return f"call {number} is too large to count", []
        except ProfileError as error:
            return f"call {number} fails ({first_line(error.__cause__ or error)})", []
        nodes, changes = builder.nodes[start:], snapshot.changes()
        if layer := self._first.first_difference(effort_of(nodes)):
            return f"{builder.place(layer)} does other work on call {number} than on the first", changes
        if any(value.role == PARAMETER for value in list(tracker.found)[known:]):
            return f"call {number} reads other parameters than the first", changes
        if reads and (len(builder.overwritten) > written or any(isinstance(c.after, Tensor) for c in changes)):
            return f"{reads[0][0]} looks at stored values that change from call to call", changes
        read = (value.storage for node in nodes for value in node.inputs)
        self.kept.update(dict.fromkeys(value for value in read if value in self._made_first and number == 2))
        return next(filter(None, (self._problem(change, deciding) for change in changes)), None), changes

    def _problem(self, change: Change, deciding: set[str]) -> str | None:
        name = change.place.name
        before, after = (self._activations_in(held) for held in (change.before, change.after))
        if after > before or (not change.is_outside and _length(change.after) > _length(change.before)):
            return f"the model's {name} grows from call to call"
        if isinstance(change.after, int | float) and name in deciding:
            return f"the model decides by its counter {name}, so a later call may do other work"
        if isinstance(change.after, numpy.ndarray | numpy.number | Iterator) or change.is_hidden:
            return f"the model's {name} changes from call to call where PyTorch cannot follow it"
        return None

    def _activations_in(self, held: Any) -> int:
        return sum(item.numel() for item in tensors_in(held) if self._tracker.is_activation(item))


def _length(held: Any) -> int:
    return len(held) if isinstance(held, list | deque | dict | set | tuple | str | bytes) else 0


def _watch_number(place: Place, number: float, deciding: set[str]) -> None:
    """Swap in an equal number that adds its name to ``deciding`` when it, or one computed from it, is tested.

    This finds a counter that matters on every thousandth call without making a thousand.
    """

    def watched(plain: Any) -> Any:
        return kinds[type(plain)](plain) if type(plain) in kinds else plain

    def method(base: type, name: str) -> Callable[..., Any]:
        def run(self: Any, *others: Any) -> Any:
            if name in _DECIDING and not current_site()[1]:
                deciding.add(place.name)
            # An int answers NotImplemented to a float, which would then answer unwatched.
            kind = float if name in _MIXED and others and isinstance(others[0], float) else base
            result = getattr(kind, f"__{name}__")(kind(self.real), *others)
            return result if name in _DECIDING else watched(result)

        return run

    kinds = {
        base: type(base.__name__, (base,), {f"__{n}__": method(base, n) for n in _WATCHED if hasattr(base, f"__{n}__")})
        for base in (int, float)
    }
    place.set(watched(number.real))
