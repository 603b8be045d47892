"""What each layer of a Graph costs on one target."""

import operator
from math import fsum
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from energy_profiler.cost import memory
from energy_profiler.cost.target import Hardware
from energy_profiler.cost.workload import workload
from energy_profiler.ir import count
from energy_profiler.ir.graph import DTYPE_BITS, FLOATS, Graph, LayerInfo, Node
from energy_profiler.passes.fuse import Kernel
from energy_profiler.report import Cost, Layer, Totals

_PRICED_AS = {
    "complex64": "float32",
    "complex128": "float64",
    "int64": "int32",
    "int4": "int8",
    "bool": "int8",
}


class _Tally(Struct, gc=False):
    """One layer's sums so far."""

    macs: int = 0
    adder_terms: int = 0
    mul: int = 0
    add: int = 0
    compare: int = 0
    special: int = 0
    compute_energy_j: float = 0.0
    mul_energy_j: float = 0.0
    add_energy_j: float = 0.0
    memory_energy_j: float = 0.0
    latency_s: float = 0.0
    flash_bytes: int = 0
    live_ram_bytes: int = 0


def _charge(tally: _Tally, node: Node, hardware: Hardware) -> None:
    work = count.work(node)
    mul, add, compare, special = count.operations(work)
    tally.macs += work.macs
    tally.adder_terms += work.adder_terms
    tally.mul += mul
    tally.add += add
    tally.compare += compare
    tally.special += special
    if not (table := hardware.energy_j):
        return
    dtype = count.arithmetic_dtype(node)
    dtype = _PRICED_AS.get(dtype, dtype)
    if dtype not in table:
        dtype = hardware.dtype
    prices = table[dtype]
    multiplying, adding = mul * prices.mul, add * prices.add
    if dtype not in FLOATS and DTYPE_BITS[dtype] < 32:  # the terms are summed in int32
        adding += (work.macs + work.adder_terms) * (table["int32"].add - prices.add)
    tally.mul_energy_j += multiplying
    tally.add_energy_j += adding
    tally.compute_energy_j += multiplying + adding + compare * prices.compare + special * prices.special


def _per_byte(hardware: Hardware, size_bytes: int) -> float:
    """The price of the smallest memory that holds so many bytes."""
    for level in hardware.memories:
        if level.size_bytes is None or size_bytes <= level.size_bytes:
            return level.energy_j_per_byte
    return 0.0


def layer_costs(graph: Graph, kernels: list[Kernel], hardware: Hardware) -> tuple[list[Layer], Totals]:
    footprints = memory.footprints(graph, kernels, hardware.activations.overlap)
    scratch = hardware.activations.scratch_bytes
    # Weights stay where they are between inferences, so they all share one memory.
    weight_price = _per_byte(hardware, sum(footprint.flash for footprint in footprints))
    tallies = {name: _Tally() for name in graph.layers}
    for kernel, footprint in zip(kernels, footprints, strict=True):
        tally = tallies[kernel.nodes[0].layer]
        traffic = footprint.activation_traffic
        tally.memory_energy_j += traffic * _per_byte(hardware, traffic) + footprint.weight_traffic * weight_price
        tally.flash_bytes += footprint.flash
        if hardware.latency_s:
            amounts = workload(kernel, traffic, hardware.cache_bytes)
            tally.latency_s += sum(map(operator.mul, astuple(amounts), astuple(hardware.latency_s)))
        live = footprint.live + scratch
        for node in kernel.nodes:
            tally = tallies[node.layer]
            if live > tally.live_ram_bytes:
                tally.live_ram_bytes = live
            _charge(tally, node, hardware)
    layers = [_layer(name, info, tallies[name], hardware) for name, info in graph.layers.items()]
    peak = memory.peak(graph, footprints) + scratch
    return layers, _totals(layers, _layer("", LayerInfo(""), _Tally(), hardware), peak)


def _layer(name: str, info: LayerInfo, tally: _Tally, hardware: Hardware) -> Layer:
    mul, add, compare, special = tally.mul, tally.add, tally.compare, tally.special
    cycles = latency = None
    if each := hardware.cycles:
        unrounded = mul * each.mul + add * each.add + compare * each.compare + special * each.special
        cycles = round(unrounded)
        latency = cycles * hardware.cycle_s if hardware.cycle_s else None
    if hardware.latency_s:
        latency = tally.latency_s
    moving = tally.memory_energy_j if hardware.memories else None
    compute: float | None = tally.compute_energy_j
    energy: float | None = tally.compute_energy_j + tally.memory_energy_j
    multiplying: float | None = tally.mul_energy_j
    adding: float | None = tally.add_energy_j
    if not hardware.energy_j:
        energy = latency * hardware.power_w if latency is not None and hardware.power_w else None
        compute = None if hardware.latency_s else energy  # a measured time does not say what it was spent on
        multiplying = adding = None
        if compute is not None and each:
            per_cycle = compute / (unrounded or 1)
            multiplying, adding = mul * each.mul * per_cycle, add * each.add * per_cycle
    return Layer(
        name,
        info.type,
        info.output_shape,
        tally.live_ram_bytes,
        macs=tally.macs,
        adder_terms=tally.adder_terms,
        mul=mul,
        add=add,
        compare=compare,
        special=special,
        flops=mul + add + compare + special,
        params=info.params,
        size_bytes=info.size_bytes,
        flash_bytes=tally.flash_bytes,
        compute_energy_j=compute,
        memory_energy_j=moving,
        energy_j=energy,
        cycles=cycles,
        latency_s=latency,
        mul_energy_j=multiplying,
        add_energy_j=adding,
    )


def _totals(layers: list[Layer], nothing: Layer, peak_ram_bytes: int) -> Totals:
    """``nothing`` is a layer without work: None where the profile has no figure, else zero."""
    columns = dict(zip(Layer.__struct_fields__, zip(*map(astuple, [nothing, *layers]), strict=True), strict=True))
    sums: dict[str, Any] = {}
    for key in Cost.__struct_fields__:
        column = columns[key]
        sums[key] = None if column[0] is None else fsum(column) if type(column[0]) is float else sum(column)
    return Totals(**sums, peak_ram_bytes=peak_ram_bytes)
