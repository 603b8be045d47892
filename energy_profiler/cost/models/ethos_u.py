"""An Ethos-U beside a Cortex-M. This prices what falls back to the CPU; ``cost/ethos_u/`` adds the NPU's part."""

import re
from collections.abc import Sequence
from reprlib import repr as brief
from typing import ClassVar, Self

from msgspec import Struct
from msgspec.structs import replace

from energy_profiler.common.toml_table import Table
from energy_profiler.cost.models.cortex_m import CortexM
from energy_profiler.cost.target import Hardware, Load, Spent
from energy_profiler.errors import ProfileError, suggest
from energy_profiler.ir.program import VELA
from energy_profiler.passes.fuse import Kernel

_MACS = {55: (32, 64, 128, 256), 65: (256, 512), 85: (128, 256, 512, 1024, 2048)}
ACCELERATORS = tuple(f"ethos-u{family}-{macs}" for family, sizes in _MACS.items() for macs in sizes)
_MEMORIES = {"sram": "Sram", "flash": "OffChipFlash", "dram": "Dram"}
_NAMES = ("accelerator", "system_config", "memory_mode", "optimise")


class Npu(Struct, frozen=True):
    """Vela's settings, under its own names."""

    accelerator: str
    system_config: str  # these two are sections of its Arm/vela.ini
    memory_mode: str
    optimise: str
    hertz: float
    clock_scales: dict[str, float]  # each memory's clock over the NPU's, where it is not the section's
    arena_cache_bytes: int | None


class EthosU(Struct, frozen=True):
    tables: ClassVar[tuple[str, ...]] = ("npu", *CortexM.tables)
    covers_device: ClassVar[bool] = True
    dtypes: ClassVar[tuple[str, ...]] = ()

    npu: Npu
    cpu: CortexM

    @classmethod
    def read(cls, file: Table, assumptions: list[str]) -> Self:
        if "interpreter" not in file or "core" not in file:
            raise ProfileError('[npu] needs the processor beside it; start from one, as in like = "ethos-u55-128"')
        cpu, scales = CortexM.read(file, assumptions), {f"{key}_clock_scale": name for key, name in _MEMORIES.items()}
        table = file.table("npu", ("source", *_NAMES, "frequency_mhz", *scales, "arena_cache_kib"))
        npu = Npu(
            _choice(table, "accelerator", ACCELERATORS),
            _section(table, "system_config"),
            _section(table, "memory_mode"),
            _choice(table, "optimise", ("Performance", "Size"), "Performance"),
            table.number("frequency_mhz", "MHz") * 1e6 if "frequency_mhz" in table else cpu.hertz,
            {name: table.number(key, "") for key, name in scales.items() if key in table},
            table.size_bytes("arena_cache_kib"),
        )
        if any(scale > 1 for scale in npu.clock_scales.values()):
            raise ProfileError("a clock scale of [npu] is a memory's clock over the NPU's; make it at most 1")
        return cls(npu, cpu)

    def price(self, load: Load, hardware: Hardware) -> Spent:
        on_cpu = replace(load, operators=[op for op in load.operators if op.name != VELA])
        return replace(self.cpu.price(on_cpu, hardware), cycles=0)

    def notes(self, kernels: list[Kernel]) -> list[str]:
        return []


def _choice(table: Table, key: str, choices: Sequence[str], default: str | None = None) -> str:
    if (given := table.text(key, default)) not in choices:
        raise ProfileError(f"npu.{key} is {brief(given)}; {suggest(given, choices)}use one of {', '.join(choices)}")
    return given


def _section(table: Table, key: str) -> str:
    if not re.fullmatch(r"\w{1,80}", given := table.text(key), re.ASCII):
        raise ProfileError(f"npu.{key} is {brief(given)}; use a name from vela --list-configs Arm/vela.ini")
    return given
