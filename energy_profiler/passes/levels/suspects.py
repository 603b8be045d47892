"""A quick look for the operands that may have levels: those that come after a quantiser."""

from collections.abc import Sequence

from energy_profiler.ir.graph import ACTIVATION, BUFFER, PARAMETER, Contract, Graph, Node, Value
from energy_profiler.passes.levels.definitions import Definitions, followed, is_codebook, sources_first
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
        tested: set[Value] = set()
        for node in graph.nodes:
            if _quantises(node):
                found.update(node.outputs)
                tested.update(value.storage for value in node.inputs)
            elif found and not found.isdisjoint(node.inputs) and not found.isdisjoint(followed(node)):
                # A mask leaves a tensor as it was, unless it comes from that very tensor.
                choices = node.inputs[1:] if node.op.kind == "where" else ()
                if all(one.role < ACTIVATION or one in found or one.storage in tested for one in choices):
                    found.update(node.outputs)

    def sources(value: Value) -> Sequence[Value]:
        return followed(node) if (node := definitions.maker(value)) else ()

    operands = [value for node in graph.nodes if type(node.op) is Contract for value in node.inputs[:2]]
    for operand in operands:
        if operand in origins and BUFFER <= operand.role < ACTIVATION:
            for value in sources_first(operand, seen, sources):
                seen.add(value)
                step = definitions.maker(value)
                is_widened = step and value.dtype.is_float and step.op.kind == "mul" and _reads_bytes(step)
                if step and (is_widened or _quantises(step) or not found.isdisjoint(step.inputs)):
                    found.add(value)
    fakes = [node.outputs[0] for node in graph.nodes if node.op.kind == "fake_quantise"] if found else []
    return found.intersection(operands).union(fakes)


def _reads_bytes(node: Node) -> bool:
    return any(value.storage.dtype in _BYTES for value in node.inputs)


def _quantises(node: Node) -> bool:
    """Tests on integers make masks of positions and tokens, which are no layer's data."""
    kind = node.op.kind
    if kind == "quantise":
        return node.inputs[0].role == PARAMETER
    if kind in _QUANTISERS or (kind == "cast" and not node.outputs[0].dtype.is_float):
        return not node.inputs or node.inputs[0].dtype.is_float
    return _reads_bytes(node) if kind == "clamp" else kind == "gather" and is_codebook(node)
