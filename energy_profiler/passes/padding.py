"""Folds padding into the convolution or pool that reads it, as most runtimes do."""

from msgspec.structs import replace

from energy_profiler.ir.graph import Graph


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
            node = replace(node, inputs=pads[padded].inputs[:1] + node.inputs[1:])
        nodes.append(node)
    return replace(graph, nodes=tuple(n for n in nodes if not (n.op.kind == "pad" and n.outputs[0] in folded)))
