"""The totals that people compare and limit: what each is called, and how it is written."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from energy_profiler.common import units
from energy_profiler.ir.work import PRODUCTS, Counts

_WRITERS: dict[str, Callable[[Any], str]] = {
    "joule": units.joules,
    "second": units.seconds,
    "duration": units.duration,
    "byte": lambda size: units.byte_size(size and int(size)),
    "count": lambda number: units.count(number and round(number)),
}


class Metric(NamedTuple):
    field: str  # of Totals
    title: str
    unit: str = "count"

    def show(self, value: float | None) -> str:
        return _WRITERS[self.unit](value)


# Each is under the name that a budget gives it.
TERMS = {kind: Metric(kind, f"{product.noun[0].upper()}{product.noun[1:]}s") for kind, product in PRODUCTS.items()}
OF_MODEL = {
    **TERMS,
    "effective_macs": Metric("effective_macs", "Effective MACs"),
    "effective_accumulates": Metric("effective_accumulates", "Effective accumulates"),
    "mul": Metric("mul", "Multiplications"),
    "add": Metric("add", "Additions"),
    "shift": Metric("shift", "Shifts"),
    "bops": Metric("bops", "Bit operations"),
    "params": Metric("params", "Parameters"),
    "size": Metric("size_bytes", "Size", "byte"),
}
ON_TARGET = {
    "compute_energy": Metric("compute_energy_j", "Compute energy", "joule"),
    "memory_energy": Metric("memory_energy_j", "Memory energy", "joule"),
    "energy": Metric("energy_j", "Total energy", "joule"),
    "cycles": Metric("cycles", "Arithmetic cycles"),
    "latency": Metric("latency_s", "Latency", "second"),
    "flash": Metric("flash_bytes", "Flash", "byte"),
    "ram": Metric("peak_ram_bytes", "Peak RAM", "byte"),
}
METRICS = ON_TARGET | OF_MODEL
LIFE = "battery_life"  # its limit is the least that will do
LIMITED = METRICS | {LIFE: Metric("life_s", "Battery life", "duration")}
BY_FIELD = {metric.field: metric for metric in METRICS.values()}


def kinds_of_term(totals: Sequence[Counts]) -> list[str]:
    """Those that any of the models has, or else MACs."""
    return [kind for kind in PRODUCTS if any(getattr(each, kind) for each in totals)] or ["macs"]
