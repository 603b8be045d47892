"""A quick look for the operands that may have levels: those that come after a quantiser."""

from collections.abc import Sequence

from energy_profiler.ir.graph import ACTIVATION, BUFFER, Contract, Graph, Node, Value
from energy_profiler.passes.levels.definitions import Definitions, followed, sources_first
from energy_profiler.passes.levels.numbers import ROUNDINGS, TESTS

_QUANTISERS = frozenset(
    (*ROUNDINGS, *TESTS, "sign", "signbit", "copysign", "heaviside", "floor_divide", "trunc_divide", "fake_quantise",
     "bernoulli", "abs")
)  # fmt: skip
_BYTES = ("int8", "int4")


def suspects_in(graph: Graph, kinds: set[str], definitions: Definitions) -> set[Value]:
    """``kinds`` are those of the graph's nodes."""
    origins, seen = graph.origins or (), set[Value]()
    found = {value for value in graph.inputs if value in origins and value not in graph.state}  # given as spikes
    if found or not kinds.isdisjoint(_QUANTISERS) or "cast" in kinds or {"clamp", "quantise"} <= kinds:
        found.update(graph.state)
        for node in graph.nodes:
            if _quantises(node) or (
                found and not found.isdisjoint(node.inputs) and not found.isdisjoint(followed(node))
            ):
                found.update(node.outputs)

    def sources(value: Value) -> Sequence[Value]:
        return followed(node) if (node := definitions.maker(value)) else ()

    operands = [value for node in graph.nodes if type(node.op) is Contract for value in node.inputs[:2]]
    for operand in operands:
        if operand in origins and BUFFER <= operand.role < ACTIVATION:
            for value in sources_first(operand, seen, sources):
                seen.add(value)
                node = definitions.maker(value)
                is_widened = node and value.dtype.is_float and node.op.kind == "mul" and _reads_bytes(node)
                if node and (is_widened or _quantises(node) or not found.isdisjoint(node.inputs)):
                    found.add(value)
    fakes = [node.outputs[0] for node in graph.nodes if node.op.kind == "fake_quantise"] if found else []
    return found.intersection(operands).union(fakes)


def _reads_bytes(node: Node) -> bool:
    return any(value.storage.dtype in _BYTES for value in node.inputs)


def _quantises(node: Node) -> bool:
    """Tests on integers make masks of positions and tokens, which are no layer's data."""
    kind = node.op.kind
    if kind in _QUANTISERS or (kind == "cast" and not node.outputs[0].dtype.is_float):
        return not node.inputs or node.inputs[0].dtype.is_float
    return kind == "clamp" and _reads_bytes(node)
