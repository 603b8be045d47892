"""What the values of one input decide as a model runs: its branches, and the sizes of its tensors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from energy_profiler.capture.checks import Site, current_site
from energy_profiler.capture.outside import Outside
from energy_profiler.ir.builder import Builder, TooLarge
from energy_profiler.ir.doubts import Code, Doubt
from energy_profiler.ir.graph import ACTIVATION, BUFFER, LITERAL, Value

_MAX_VISITS = 64
_TESTS = frozenset({"is_nonzero", "equal", "allclose"})
_NUMBERS = frozenset({"item", "_local_scalar_dense"})
# For operators whose sizes follow from only some of their arguments, which those are.
_DECIDING = {
    **dict.fromkeys(("index", "masked_select", "_pack_padded_sequence", "tensor_split"), slice(1, 2)),
    **dict.fromkeys(("narrow", "lstm", "gru", "rnn_tanh", "rnn_relu", "_pad_packed_sequence"), slice(0)),
    "repeat_interleave": slice(1, 2),
}


class Branch(Struct, frozen=True):
    site: Site
    doubt: Doubt
    condition: Sequence[Value]
    position: int  # how many nodes came before it


class Looks:
    """At the ``flipped`` sites, the model is told the opposite of the truth, to see what else it can do."""

    def __init__(self, builder: Builder, outside: Outside, flipped: frozenset[Site]) -> None:
        self._builder, self._outside, self._flipped = builder, outside, flipped
        self._visits = Counter[tuple[Site, str]]()
        self.branches: list[Branch] = []
        self.stored_reads: list[str] = []  # the layers that look at the model's own tensors

    def note(self, name: str, arguments: list[Any], operands: Sequence[Value], role: int, result: Any) -> Any:
        """Call after an operator that reads values. The result is what the model is to be given."""
        builder = self._builder
        if role < BUFFER:
            return result
        if name not in _TESTS and name not in _NUMBERS:
            deciding = _role_that_sizes(name, arguments, role)
            self.note_read(deciding)
            if deciding == ACTIVATION:
                self._outside.has_seen_values = True
                builder.doubt(
                    Code.DATA_DEPENDENT,
                    f"values decide a tensor's size in {builder.place()} ({name.strip('_')}), "
                    "so another input may cost more than the one that was counted",
                )
            return result
        self.note_read(role)
        site, is_check = current_site()
        if is_check or role != ACTIVATION:
            return result
        if type(result) is not bool:
            self._outside.note_number()
        else:
            self._outside.has_seen_values = True
            text = f"{builder.place()} branches on values, so another run may cost more than the one that was counted"
            self.branches.append(Branch(site, Doubt(Code.DATA_DEPENDENT, text), operands, len(builder.nodes)))
            self._visits[site, builder.layer] += 1
            if self._visits[site, builder.layer] > _MAX_VISITS and site in self._flipped:
                raise TooLarge("a flipped branch keeps a loop going")
            return result != (site in self._flipped)
        return result

    def note_read(self, role: int) -> None:
        if BUFFER <= role < ACTIVATION and not current_site()[1]:
            self.stored_reads.append(self._builder.place())

    def peeks(self) -> set[Site]:
        """The sites that branch on masks or ids alone, with no floating-point work behind them."""
        firsts = {branch.site: branch for branch in reversed(self.branches)}
        return {site for site, branch in firsts.items() if self._is_on_integers(branch)}

    def _is_on_integers(self, branch: Branch) -> bool:
        sources = set(branch.condition)
        for node in reversed(self._builder.nodes[: branch.position]):
            if not sources.isdisjoint(node.outputs):
                sources.update(node.inputs)
        return not any(value.dtype.is_float for value in sources)


def _role_that_sizes(name: str, arguments: list[Any], role: int) -> int:
    """The highest among the operands whose values decide the result's size. ``role`` is the highest of all."""
    if name == "one_hot":
        return role if len(arguments) < 2 or arguments[1] < 0 else LITERAL
    if name not in _DECIDING or len(arguments) == 1:
        return role
    deciding = arguments[_DECIDING[name]]
    if name == "index":
        deciding = [index for index in deciding[0] if index is not None and index.dtype in ("bool", "int8")]
    return max((value.role for value in deciding if type(value) is Value), default=LITERAL)
