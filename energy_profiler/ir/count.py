"""The arithmetic of each node, and the dtypes that it is done in."""

from fractions import Fraction

from msgspec.structs import replace

from energy_profiler.ir.dtypes import DTYPES, QUANTISED, DType
from energy_profiler.ir.graph import ACTIVATION, Contract, Map, Node, Reduce
from energy_profiler.ir.work import Operands, Work, one_term

NO_WORK = Work()


def unit_work(node: Node) -> tuple[Work, int]:
    """A piece of work, and how many times the node does it."""
    op = node.op
    if type(op) is Contract:
        return one_term(op.written_in or operands(node)), op.terms * node.repeats
    if type(op) is Map:
        return op.work, node.outputs[0].elements * node.repeats
    if type(op) is not Reduce:
        return NO_WORK, node.repeats
    if op.kind == "custom" and not op.work.bops:
        return replace(op.work, bops=op.work.terms * operands(node).data.bits ** 2), node.repeats
    return op.work, node.repeats


def effective_times(node: Node, times: int) -> Fraction:
    """Of the ``times`` that the node does its work, those at which no operand was zero."""
    share = node.op.effective if type(node.op) is Contract else None
    return times * Fraction(*share or (1,))


def is_fed_by_spikes(node: Node) -> bool:
    """Then a term takes place only if its neuron fires."""
    if type(op := node.op) is not Contract or op.product != "mul":
        return False
    term = op.written_in or operands(node)
    pairs = zip((term.data, term.weight), node.inputs, strict=False)
    return any(dtype == "spike" and value.role == ACTIVATION for dtype, value in pairs)


def priced_work(node: Node) -> tuple[Work, float]:
    """Like ``unit_work``, less the terms whose neurons did not fire."""
    unit, times = unit_work(node)
    return unit, float(effective_times(node, times)) if unit.accumulate_terms and is_fed_by_spikes(node) else times


def work(node: Node) -> Work:
    unit, times = unit_work(node)
    return unit * times


def operands(node: Node) -> Operands:
    """Only a contraction's two can differ. Other operators convert theirs to one dtype."""
    if type(node.op) is Contract:
        data, weight = node.inputs[:2]
        return Operands((data.base or data).dtype, (weight.base or weight).dtype, node.op.product == "l1")
    dtypes = {(value.base or value).dtype for value in node.inputs + node.outputs if value.role == ACTIVATION}
    dtype = dtypes.pop() if len(dtypes) == 1 else max(dtypes, key=_rank, default=DTYPES["float32"])
    return Operands(dtype, dtype)


def arithmetic_dtype(term: Operands) -> DType:
    """Weights that are narrower than float data are widened as they are read."""
    return term.data if term.data.is_float else max(term.data, term.weight, key=_rank)


def _rank(dtype: DType) -> tuple[bool, bool, bool, int, str]:
    """Floats outrank quantised integers, which outrank indices and masks."""
    return dtype.is_float, dtype in QUANTISED, dtype != "bool", dtype.bits, dtype
