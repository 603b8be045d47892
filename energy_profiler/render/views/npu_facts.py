"""How a model is split between an NPU and its CPU."""

from energy_profiler.common import units
from energy_profiler.render.document import Fact
from energy_profiler.report import Report

_NAMED_LAYERS = 3


def facts(report: Report) -> list[Fact]:
    if not (npu := report.npu):
        return []
    layers: dict[str, list[str]] = {}
    for entry in npu.cpu_operators:
        layers.setdefault(entry.op, []).append(entry.layer)
    listed = "; ".join(
        f"{op} in {', '.join(names) if len(names) <= _NAMED_LAYERS else units.plural(len(names), 'layer')}"
        for op, names in layers.items()
    )
    cycles = units.plural(report.totals.cycles or 0, "cycle")
    return [
        Fact("NPU", f"{units.seconds(npu.latency_s)}, {cycles}, {units.byte_size(npu.sram_bytes)} of SRAM, by Vela"),
        Fact("CPU", f"{units.seconds(npu.cpu_latency_s)} for {listed}" if listed else "no operator falls back to it"),
    ]
