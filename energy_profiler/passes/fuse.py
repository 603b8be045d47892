"""Groups nodes into the fused operators that a device would run.

Before: y = conv(x, w); r = relu(y); p = pool(r)
After:  [conv, relu] reads x and w, and writes r; [pool] reads r and writes p
"""

from collections.abc import Collection

from msgspec import Struct

from energy_profiler.common.shared import shared
from energy_profiler.ir.graph import ACTIVATION, Graph, Map, Node, Reduce, Value

_LONG_SEARCH = 24
_JOINING = (Map, Reduce)
_ALONG_AXES = ("sum", "mean", "statistic", "normalise")


class Kernel(Struct, frozen=True, gc=False):
    """Nodes that run as one. What passes between them never reaches memory."""

    head: Node
    nodes: tuple[Node, ...]  # the head, then what is fused onto it
    reads: tuple[Value, ...]
    writes: tuple[Value, ...]
    in_place: bool  # whether it can write over an input


@shared
def fuse(graph: Graph) -> list[Kernel]:
    """Each operator takes in the elementwise functions of its output that follow it.

    A run of elementwise functions and row statistics of one tensor is one operator too, so an
    activation or a normalisation costs the same whether it is built in or written out.
    """
    nodes, runs = graph.nodes, _Runs(graph)
    kernels = []
    start = 0
    while start < len(nodes):
        head = nodes[start]
        rowwise = _is_rowwise(head)
        end = runs.end(start, rowwise)
        run = nodes[start:end]
        reads = head.inputs
        if len(run) > 1:
            inner = {node.outputs[0] for node in run}
            reads += tuple([value for node in run[1:] for value in node.inputs if (value.base or value) not in inner])
        in_place = head.op.kind == "update" or (rowwise and _size(run[-1].outputs) >= _size(head.inputs))
        kernels.append(Kernel(head, run, reads, run[-1].outputs, in_place))
        start = end
    return kernels


def _is_rowwise(node: Node) -> bool:
    return type(node.op) is Map or (type(node.op) is Reduce and node.op.kind in _ALONG_AXES)


def _size(values: tuple[Value, ...]) -> int:
    return values[0].elements if len(values) == 1 else max([value.elements for value in values], default=0)


class _Runs:
    """Finds runs of any length, in time that grows with the graph and not with its square."""

    def __init__(self, graph: Graph) -> None:
        self._nodes = graph.nodes
        self._last_read = {v.base or v: position for position, node in enumerate(graph.nodes) for v in node.inputs}
        self._last_read |= dict.fromkeys((value.storage for value in graph.outputs), len(graph.nodes))
        self._dead_end = 0  # where a long search found that no run can go on

    def end(self, start: int, rowwise: bool) -> int:
        """That of the longest run from ``start`` of which only the last output is needed later."""
        nodes, head, end = self._nodes, self._nodes[start], start + 1
        if len(head.outputs) != 1 or end == len(nodes) or type(nodes[end].op) not in _JOINING:
            return end
        if head.op.kind == "hold":  # it runs nothing
            return end
        size = _size(head.outputs + head.inputs if rowwise else head.outputs)
        shared = {value.storage for value in head.inputs} if rowwise else ()
        inner = {head.outputs[0]}
        needed_until = self._last_read.get(head.outputs[0], 0)
        stop = self._dead_end if start < self._dead_end else len(nodes)
        position = end
        while position < stop > needed_until and _joins(node := nodes[position], head, rowwise, inner, shared):
            if (output := node.outputs[0]).elements > size:
                break
            if needed_until <= position and output.elements in (size, head.outputs[0].elements):
                end = position + 1
            inner.add(output)
            needed_until = max(needed_until, self._last_read.get(output, 0))
            position += 1
        if rowwise and position - end > _LONG_SEARCH:
            self._dead_end = position if stop > needed_until else stop
        return end


def _joins(node: Node, head: Node, rowwise: bool, inner: set[Value], shared: Collection[Value]) -> bool:
    """Whether the node works on all of what the run made, or on what its head read, and on no other activation."""
    if not (type(node.op) is Map or (rowwise and _is_rowwise(node))) or node.repeats != head.repeats:
        return False
    joined = False
    for value in node.inputs:
        storage = value.base or value
        if (storage in inner and value.elements >= storage.elements) or storage in shared:
            joined = True
        elif value.role == ACTIVATION:
            return False
    return joined
