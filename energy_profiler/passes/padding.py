"""Folds padding into the convolution or pool that reads it, as most runtimes do.

Before: y = pad(x, 1); z = conv(y, padding=0)
After:  z = conv(x, padding=1)
"""

from msgspec.structs import replace

from energy_profiler.common.shared import shared
from energy_profiler.ir.graph import Contract, Graph, Move, Node
from energy_profiler.lowering.shapes import added


@shared
def fold_padding(graph: Graph) -> Graph:
    pads = {node.outputs[0]: node for node in graph.nodes if node.op.kind == "pad"}
    if not pads:
        return graph
    readers = graph.readers()
    nodes, folded = [], set()
    for node in graph.nodes:
        padded = node.inputs[0].storage if node.op.kind in ("conv", "pool") else None
        if padded in pads and readers[padded] == 1:
            folded.add(padded)
            node = _padded(node, pads[padded])
        nodes.append(node)
    return replace(graph, nodes=tuple(n for n in nodes if not (n.op.kind == "pad" and n.outputs[0] in folded)))


def _padded(node: Node, pad: Node) -> Node:
    op = node.op
    if type(op) is Contract and type(pad.op) is Move:
        # Through a view that moves the axes, the amounts cannot be matched to the kernel's.
        same_axes = node.inputs[0].shape == pad.outputs[0].shape
        padding = added(op.padding, pad.op.padding)
        op = replace(op, padding=padding if same_axes and len(padding) == len(op.kernel) else ())
    return replace(node, op=op, inputs=pad.inputs[:1] + node.inputs[1:])
