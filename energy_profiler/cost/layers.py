"""What each layer of a Graph costs on one target."""

from math import fsum
from typing import Any

from msgspec.structs import asdict, astuple

from energy_profiler.cost.lifetimes import lifetimes
from energy_profiler.cost.target import Hardware, Load
from energy_profiler.cost.traffic import traffic_of
from energy_profiler.ir import count
from energy_profiler.ir.graph import Graph, LayerInfo
from energy_profiler.ir.work import OPERATIONS, in_full
from energy_profiler.passes.fuse import Kernel
from energy_profiler.report import Cost, Layer, Totals


def layer_costs(graph: Graph, kernels: list[Kernel], hardware: Hardware) -> tuple[list[Layer], Totals]:
    traffic = list(traffic_of(kernels))
    plan = hardware.activations.plan(kernels, lifetimes(graph, kernels))
    weight_bytes = sum(each.flash for each in traffic)
    loads = {name: Load(weight_bytes, [], [], {}) for name in graph.layers}
    live_bytes = dict.fromkeys(graph.layers, 0)
    for kernel, moved, live in zip(kernels, traffic, plan.live_bytes, strict=True):
        loads[kernel.head.layer].kernels.append((kernel, moved))
        for node in kernel.nodes:
            live_bytes[node.layer] = max(live_bytes[node.layer], live)
            load = loads[node.layer]
            load.nodes.append(node)
            unit, times = count.unit_work(node)
            for field, number in in_full(unit).items():
                load.counts[field] = load.counts.get(field, 0) + number * times
    layers = [_layer(name, info, loads[name], live_bytes[name], hardware) for name, info in graph.layers.items()]
    return layers, _totals(layers, _layer("", LayerInfo(""), Load(0, [], [], {}), 0, hardware), plan.peak_bytes)


def _layer(name: str, info: LayerInfo, load: Load, live_bytes: int, hardware: Hardware) -> Layer:
    return Layer(
        name,
        info.type,
        info.output_shape,
        live_bytes,
        **load.counts,
        flops=sum([number for field, number in load.counts.items() if field in OPERATIONS]),
        params=info.params,
        size_bytes=info.size_bytes,
        flash_bytes=sum([traffic.flash for _, traffic in load.kernels]),
        **asdict(hardware.model.price(load, hardware)),
    )


def _totals(layers: list[Layer], nothing: Layer, peak_ram_bytes: int) -> Totals:
    """``nothing`` is a layer without work: None where the profile has no figure, else zero."""
    columns = dict(zip(Layer.__struct_fields__, zip(*map(astuple, [nothing, *layers]), strict=True), strict=True))
    sums: dict[str, Any] = {}
    for key in Cost.__struct_fields__:
        column = columns[key]
        sums[key] = None if column[0] is None else fsum(column) if type(column[0]) is float else sum(column)
    return Totals(**sums, peak_ram_bytes=peak_ram_bytes)
