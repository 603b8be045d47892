"""Groups nodes into the fused operators that a device would run.

Before: y = conv(x, w); r = relu(y); p = pool(r)
After:  [conv, relu] reads x and w, and writes r; [pool] reads r and writes p
"""

from collections import Counter

from msgspec import Struct

from energy_profiler.ir.graph import ACTIVATION, Graph, Map, Node, Reduce, Value

_LONGEST = 24
_JOINING = (Map, Reduce)
_ALONG_AXES = ("sum", "mean", "statistic", "normalise")


class Kernel(Struct, frozen=True, gc=False):
    """Nodes that run as one. What passes between them never reaches memory."""

    head: Node
    nodes: tuple[Node, ...]  # the head, then what is fused onto it
    reads: tuple[Value, ...]
    writes: tuple[Value, ...]
    in_place: bool  # whether it can write over an input


def fuse(graph: Graph) -> list[Kernel]:
    """Each operator takes in the elementwise functions of its output that follow it.

    A run of elementwise functions and row statistics of one tensor is one operator too, so an
    activation or a normalisation costs the same whether it is built in or written out.
    """
    nodes, readers = graph.nodes, graph.readers()
    kernels = []
    start = 0
    while start < len(nodes):
        head = nodes[start]
        rowwise = _is_rowwise(head)
        end = _end_of_run(nodes, start, rowwise, readers)
        run = nodes[start:end]
        reads = head.inputs
        if len(run) > 1:
            inner = {head.outputs[0]}
            for node in run[1:]:
                for value in node.inputs:
                    if (value.base or value) not in inner:
                        reads += (value,)
                inner.add(node.outputs[0])
        in_place = head.op.kind == "update" or (rowwise and _size(run[-1].outputs) >= _size(head.inputs))
        kernels.append(Kernel(head, run, reads, run[-1].outputs, in_place))
        start = end
    return kernels


def _is_rowwise(node: Node) -> bool:
    return type(node.op) is Map or (type(node.op) is Reduce and node.op.kind in _ALONG_AXES)


def _size(values: tuple[Value, ...]) -> int:
    return values[0].elements if len(values) == 1 else max([value.elements for value in values], default=0)


def _end_of_run(nodes: tuple[Node, ...], start: int, rowwise: bool, readers: Counter[Value]) -> int:
    """The longest run from ``start`` of which only the last output is needed later."""
    head, end = nodes[start], start + 1
    if len(head.outputs) != 1 or end == len(nodes) or type(nodes[end].op) not in _JOINING:
        return end
    size = _size(head.outputs + head.inputs if rowwise else head.outputs)
    shared = {value.storage for value in head.inputs} if rowwise else ()
    unread = {head.outputs[0]: readers[head.outputs[0]]}
    for position in range(end, min(start + _LONGEST, len(nodes))):
        node = nodes[position]
        if not (type(node.op) is Map or (rowwise and _is_rowwise(node))) or node.outputs[0].elements > size:
            break
        if node.repeats != head.repeats:
            break
        joined = False
        for value in node.inputs:
            storage = value.base or value
            if storage in unread and value.elements >= storage.elements:
                unread[storage] -= 1
                joined = True
            elif storage in shared:
                joined = True
            elif value.role == ACTIVATION:
                return end
        if not joined:
            break
        output = node.outputs[0]
        if not any(unread.values()) and (output.elements == size or size > head.outputs[0].elements == output.elements):
            end = position + 1
        unread[output] = readers[output]
    return end
