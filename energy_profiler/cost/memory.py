"""The bytes that fused operators move, keep alive and need in flash."""

from msgspec import Struct

from energy_profiler.ir.graph import ACTIVATION, BLANK, Contract, Graph, Value, byte_size
from energy_profiler.passes.fuse import Kernel


class Footprint(Struct, frozen=True, gc=False):
    """One fused operator's use of memory, in bytes."""

    activation_traffic: int
    weight_traffic: int
    flash: int  # the constants that no earlier operator reads
    live: int  # all the activations alive while it runs


def footprints(graph: Graph, kernels: list[Kernel], overlap: float = 0.0) -> list[Footprint]:
    """``overlap`` is how far a runtime lets a convolution write over the input that it has finished with."""
    last_read = {v.base or v: step for step, kernel in enumerate(kernels) for v in kernel.reads}
    last_read.update(dict.fromkeys((value.storage for value in graph.outputs), len(kernels)))
    alive = {value: _bytes(value) for value in graph.inputs if value in last_read}
    live = sum(alive.values())
    stored: set[int] = set()
    result = []
    for step, kernel in enumerate(kernels):
        head = kernel.nodes[0]
        kind = head.op.kind
        read: dict[Value, int] = {}
        for value in dict.fromkeys(kernel.reads):
            if value.base is None:
                read[value] = value.elements
            else:  # reading a broadcast or overlapping view costs no more than reading what is behind it
                read[value.base] = min(read.get(value.base, 0) + value.elements, value.base.elements)
        allocated = kept = 0
        for value in kernel.writes:
            allocated += (size := byte_size(value.elements, value.dtype))
            if value in last_read:
                alive[value] = size
                kept += size
        written = allocated
        if kind == "gather":
            table = head.inputs[0].storage
            read[table] = min(read[table], head.outputs[0].elements)
        elif kind == "hold":
            read = dict.fromkeys(read, 0)
        elif kind == "update" and len(kernel.nodes) == 1:
            read[head.inputs[0].storage] = 0
            written = byte_size(head.inputs[-1].elements, head.outputs[0].dtype)

        activations, weights, flash, freed, reusable = written, 0, 0, 0, 0
        for storage, elements in read.items():
            traffic = byte_size(elements, storage.dtype)
            if storage.role == ACTIVATION:
                activations += traffic
                if last_read[storage] == step:
                    size = alive.pop(storage, 0)
                    freed += size
                    if kernel.in_place and storage.elements <= kernel.writes[0].elements:
                        reusable = max(reusable, min(size, allocated))
                    elif overlap and kind in ("conv", "pool"):
                        reusable = max(reusable, int(overlap * min(size, allocated)))
            # A lone number is part of the code, unless it is all the weight or bias that a layer has.
            elif storage.role != BLANK and (storage.elements > 1 or type(head.op) is Contract):
                weights += traffic
                if (identity := storage.identity) not in stored:
                    stored.add(identity)
                    flash += traffic if elements == storage.elements else _bytes(storage)
        result.append(Footprint(activations, weights, flash, live + allocated - reusable))
        live += kept - freed
    return result


def peak(graph: Graph, footprints: list[Footprint]) -> int:
    """The inputs are in memory before the first operator runs, even in a model that has none."""
    return max([sum(map(_bytes, graph.inputs)), *(footprint.live for footprint in footprints)])


def _bytes(value: Value) -> int:
    return byte_size(value.elements, value.dtype)
