"""A board whose time for each kind of work was fitted to measurements, and which draws a steady power."""

from operator import mul
from typing import ClassVar, Self

from msgspec import Struct
from msgspec.structs import astuple

from energy_profiler.common.toml_table import PRICE, Table
from energy_profiler.cost.target import Hardware, Load, Spent
from energy_profiler.cost.workload import KINDS, Workload, workload
from energy_profiler.passes.fuse import Kernel


class MeasuredBoard(Struct, frozen=True):
    tables: ClassVar[tuple[str, ...]] = ("latency", "clock")
    covers_device: ClassVar[bool] = True
    dtypes: ClassVar[tuple[str, ...]] = ()

    seconds: Workload  # for one of each kind of work

    @classmethod
    def read(cls, file: Table, assumptions: list[str]) -> Self:
        if "clock" in file:  # it changes nothing here, but lets a profile that is like this one scale its times
            file.table("clock", ("frequency_mhz",)).number("frequency_mhz", "MHz")
        table = file.table("latency", ("source", *(f"{kind}_ns" for kind in KINDS)))
        return cls(Workload(*(table.number(f"{kind}_ns", "ns", PRICE) / 1e9 for kind in KINDS)))

    def notes(self, kernels: list[Kernel]) -> list[str]:
        return []

    def price(self, load: Load, hardware: Hardware) -> Spent:
        """A measured time does not say what it was spent on, so energy is not split."""
        latency = 0.0
        for kernel, traffic in load.kernels:
            amounts = workload(kernel, traffic.activations, hardware)
            latency += sum(map(mul, astuple(amounts), astuple(self.seconds)))
        return Spent(energy_j=hardware.drawn_j(latency), latency_s=latency)
