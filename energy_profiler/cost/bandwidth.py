"""The least time that a model can take: its weights must come from memory, and its input from the host."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import filterfalse

from msgspec.structs import replace

from energy_profiler.common.shared import shared
from energy_profiler.cost.generation import is_of_steps
from energy_profiler.cost.target import Hardware
from energy_profiler.cost.traffic import Traffic
from energy_profiler.ir.graph import Graph
from energy_profiler.passes.fuse import Kernel
from energy_profiler.report import Layer


@shared
def transfer_seconds(
    graph: Graph, kernels: Sequence[Kernel], traffic: Sequence[Traffic], hardware: Hardware
) -> dict[str, float]:
    """The slower of the two transfers, by layer. They may overlap each other and all the arithmetic."""
    weights: defaultdict[str, float] = defaultdict(float)
    if bandwidth := hardware.memory_bytes_per_s:
        cache, stored = hardware.cache_bytes, sum([moved.flash for moved in traffic])
        for kernel, moved in zip(kernels, traffic, strict=True):
            # A layer that loops by itself may stay in the cache. A language model's steps go through all its layers.
            is_read_again = stored > (cache or 0) if kernel.head.is_step else cache and moved.weights > cache
            read = moved.weights * kernel.head.repeats if is_read_again else min(moved.weights, moved.flash)
            weights[kernel.head.layer] += read / bandwidth
    if hardware.input_bytes_per_s and kernels:
        loading = sum(value.size_bytes for value in graph.inputs) / hardware.input_bytes_per_s
        if loading > sum(weights.values()):
            return {kernels[0].head.layer: loading}
    return weights


def with_waits(graph: Graph, layers: list[Layer], transfers: dict[str, float], hardware: Hardware) -> list[Layer]:
    """A language model's steps cannot overlap its prompt, so each part has its own floor."""
    if not transfers or any(layer.latency_s is None for layer in layers):
        return layers
    steps = list(filter(is_of_steps, layers)) if graph.tokens else []
    rest = list(filterfalse(is_of_steps, layers)) if steps else layers
    waits = _waits(rest, transfers) | _waits(steps, transfers)
    return [_later(layer, waits[layer.name], hardware) if layer.name in waits else layer for layer in layers]


def _waits(layers: list[Layer], transfers: dict[str, float]) -> dict[str, float]:
    """If the transfers outlast the layers, those whose own transfer outlasts them share the wait."""
    short = {layer.name: transfers.get(layer.name, 0) - (layer.latency_s or 0) for layer in layers}
    if (wait := sum(short.values())) <= 0:
        return {}
    share = wait / sum(seconds for seconds in short.values() if seconds > 0)
    return {name: seconds * share for name, seconds in short.items() if seconds > 0}


def _later(layer: Layer, seconds: float, hardware: Hardware) -> Layer:
    drawn = hardware.drawn_j(seconds) if hardware.model.covers_device else None
    energy = (layer.energy_j or 0) + drawn if drawn else layer.energy_j
    return replace(layer, latency_s=(layer.latency_s or 0) + seconds, energy_j=energy)
