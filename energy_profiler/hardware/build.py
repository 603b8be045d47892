"""From a profile's tables to a Hardware."""

import zlib
from reprlib import repr as brief

import msgspec

from energy_profiler.common import units
from energy_profiler.common.toml_table import COUNT, FLAG, PRICE, SHARE, TEXTS, Figure, Table
from energy_profiler.cost.target import Accuracy, Activations, Hardware, Memory, PerOperation
from energy_profiler.cost.workload import KINDS, Workload
from energy_profiler.errors import ProfileError, one_line, suggest

SCHEMA = 1
DEVICE_CLASSES = ("microcontroller", "application", "desktop", "gpu")
DTYPES = ("float64", "float32", "float16", "bfloat16", "int32", "int16", "int8")
# Three Newton steps and the final product make a division; a short polynomial for exp is much the same.
MULS_PER_SPECIAL = 7

_PICO = 1e12


def build(hardware_id: str, file: Table, whole: bool = True) -> Hardware:
    """A profile that is about to be calibrated need not be ``whole``, and has no default dtype."""
    file.check_schema(SCHEMA)
    sections = (
        "sources",
        "operations",
        "memory",
        "cycles",
        "clock",
        "power",
        "capacity",
        "latency",
        "activations",
        "accuracy",
    )
    file.allow(("schema", "name", "runtime", "class", "dtype", "notes", *sections))
    sources = file.table("sources")
    file.sources.update({name: sources.text(name) for name in sources.entries})

    assumptions = [one_line(note) for note in file.get("notes", TEXTS, [])]
    operations = file.table("operations", DTYPES)
    capacity = file.table("capacity", ("flash_kib", "ram_kib", "cache_kib"))
    power = file.table("power", ("active_mw", "current_ma", "voltage_v", "sleep_mw"))
    hardware = Hardware(
        id=hardware_id,
        name=file.text("name", hardware_id),
        runtime=file.text("runtime") if "runtime" in file else None,
        device_class=file.text("class") if "class" in file else None,
        dtype=file.text("dtype", "float32" if whole else ""),
        energy_j={
            dtype: _per_operation(operations, dtype, "_pj", "pJ", _PICO, assumptions) for dtype in operations.entries
        },
        memories=_memories(file.table("memory")),
        cycles=_per_operation(file, "cycles", "", "cycles", 1, assumptions) if "cycles" in file else None,
        cycle_s=_cycle_s(file) if "clock" in file else None,
        power_w=_power_w(power),
        sleep_w=power.number("sleep_mw", "mW") / 1e3 if "sleep_mw" in power else None,
        latency_s=_latency(file) if "latency" in file else None,
        cache_bytes=capacity.size_bytes("cache_kib"),
        activations=_activations(file),
        accuracy=_accuracy(file) if "accuracy" in file else None,
        flash_bytes=capacity.size_bytes("flash_kib"),
        ram_bytes=capacity.size_bytes("ram_kib"),
        figures=tuple(file.figures),
        sources=_sources(file.figures),
        assumptions=(),
    )
    if hardware.device_class not in (None, *DEVICE_CLASSES):
        raise ProfileError(f"class is {brief(hardware.device_class)}; use one of {', '.join(DEVICE_CLASSES)}")
    if whole:
        _check_whole(hardware)
    elif hardware.energy_j or hardware.cycles:
        raise ProfileError("it prices single operations, which a fit would replace; give -o another name")
    if hardware.latency_s and any(f.assumed for f in hardware.figures if f.key == "power.active_mw"):
        assumptions.append(f"Power was not measured: energy assumes {units.si(hardware.power_w, 'W')}.")
    if hardware.energy_j and hardware.power_w:
        assumptions.append("Energy comes from the profile's [operations]; its [power] is not used.")
    return msgspec.structs.replace(hardware, assumptions=tuple(dict.fromkeys(assumptions)), digest=_digest(hardware))


def _sources(figures: list[Figure]) -> tuple[str, ...]:
    """Each citation, then each reason for an assumed number."""
    cited = dict.fromkeys(figure.source for figure in figures if figure.source)
    assumed: dict[str, dict[str, None]] = {}
    for figure in figures:
        if figure.assumed:
            assumed.setdefault(figure.assumed, {})[figure.key.rpartition(".")[2]] = None
    return (*cited, *(f"Assumed for {', '.join(keys)}: {reason}" for reason, keys in assumed.items()))


def _digest(hardware: Hardware) -> str:
    """Of the numbers that reach a report's totals, however the file spells, orders or cites them."""
    priced = ("operations.", "memory.", "cycles.", "clock.", "power.", "latency.", "activations.", "capacity.cache")
    numbers = sorted(
        (f.key, float(f.value)) for f in hardware.figures if f.key.startswith(priced) and "sleep" not in f.key
    )
    return f"{zlib.crc32(repr((hardware.dtype, hardware.activations.folds_padding, numbers)).encode()):08x}"


def _per_operation(
    parent: Table, name: str, suffix: str, unit: str, divisor: float, assumptions: list[str]
) -> PerOperation:
    table = parent.table(name, [operation + suffix for operation in PerOperation.__struct_fields__])

    def price(operation: str) -> float:
        return table.number(operation + suffix, unit, PRICE) / divisor

    def price_or(operation: str, default: float, assumption: str) -> float:
        if operation + suffix in table:
            return price(operation)
        assumptions.append(f"Where the profile gives no price, {assumption}.")
        return default

    add, mul = price("add"), price("mul")
    return PerOperation(
        add,
        mul,
        price_or("compare", add, "a comparison is assumed to cost one addition"),
        price_or(
            "special",
            MULS_PER_SPECIAL * mul,
            f"a special operation (divide, exp, sqrt) is assumed to cost {MULS_PER_SPECIAL} multiplications",
        ),
    )


def _memories(tables: Table) -> tuple[Memory, ...]:
    memories: list[Memory] = []
    for position, name in enumerate(tables.entries, 1):
        table = tables.table(name, ("size_kib", "access_pj", "access_bits"))
        size, key = table.size_bytes("size_kib"), table.key("size_kib")
        is_last = position == len(tables.entries)
        if is_last and size is not None:
            raise ProfileError(
                f"{key} bounds the last memory, which must hold whatever is left; "
                "remove it, or add a memory with no size after it"
            )
        if not is_last and size is None:
            raise ProfileError(f"{key} is missing; add it, or move this memory to the end")
        if memories and size is not None and size <= (memories[-1].size_bytes or 0):
            raise ProfileError(f"{key} is no larger than the one before; list memories from small to large")
        access_j = table.number("access_pj", "pJ", PRICE) / _PICO
        memories.append(Memory(one_line(name), size, access_j * 8 / table.number("access_bits", "bits")))
    return tuple(memories)


def _cycle_s(file: Table) -> float:
    clock = file.table("clock", ("frequency_mhz", "clocks_per_cycle"))
    hertz = clock.number("frequency_mhz", "MHz") * 1e6
    return (clock.number("clocks_per_cycle", "clocks") if "clocks_per_cycle" in clock else 1) / hertz


def _power_w(power: Table) -> float | None:
    by_supply = "current_ma" in power or "voltage_v" in power
    if "active_mw" in power:
        if by_supply:
            raise ProfileError("[power] has both active_mw and a current or voltage; keep one of the two")
        return power.number("active_mw", "mW") / 1e3
    return power.number("current_ma", "mA") * power.number("voltage_v", "V") / 1e3 if by_supply else None


def _latency(file: Table) -> Workload:
    table = file.table("latency", ("source", *(f"{kind}_ns" for kind in KINDS)))
    return Workload(*(table.number(f"{kind}_ns", "ns", PRICE) / 1e9 for kind in KINDS))


def _activations(file: Table) -> Activations:
    table = file.table("activations", ("folds_padding", "overlap", "scratch_kib"))
    return Activations(
        table.get("folds_padding", FLAG, True),
        table.number("overlap", "", SHARE) if "overlap" in table else 0.0,
        round(table.number("scratch_kib", "KiB", PRICE) * 1024) if "scratch_kib" in table else 0,
    )


def _accuracy(file: Table) -> Accuracy:
    counts = ("measurements", "families", "min_macs", "max_macs", "min_batch", "max_batch")
    used = ("latency_error", "latency_band", "energy_error", "energy_band")
    errors = [f"{name}_percent" for name in (*used, "baseline_error", "ram_error", "flash_error")]
    table = file.table("accuracy", ("source", "layers", *counts, *errors))
    measurements, families, *ranges = (int(table.number(name, "", COUNT)) for name in counts)
    shares = [table.number(name, "%", PRICE) / 100 if name in table else None for name in errors]
    layers = tuple(table.get("layers", TEXTS, []))
    return Accuracy(
        measurements, families, (ranges[0], ranges[1]), (ranges[2], ranges[3]), layers, *shares[: len(used)]
    )


def _check_whole(hardware: Hardware) -> None:
    """The rules that span tables."""
    dtype, priced = hardware.dtype, hardware.energy_j
    if dtype not in DTYPES:
        raise ProfileError(f"dtype is {brief(dtype)}; {suggest(dtype, DTYPES)}use one of {', '.join(DTYPES)}")
    if hardware.cycle_s and not hardware.cycles:
        raise ProfileError("[clock] gives no latency without [cycles]; add [cycles] with add and mul")
    if hardware.latency_s and (priced or hardware.cycles):
        raise ProfileError("[latency] prices a whole board; remove it, or remove [operations] and [cycles]")
    if not (priced or hardware.cycle_s or hardware.latency_s):
        raise ProfileError(
            "it gives neither energy nor latency; add [operations.float32] with add_pj and mul_pj, "
            "or both [cycles] and [clock]"
        )
    if "int8" in priced and "int32" not in priced:
        raise ProfileError("operations.int32 is missing; add it, since int8 products accumulate in int32")
    if priced and dtype not in priced:
        raise ProfileError(
            f"dtype is {dtype}, which has no prices; add [operations.{dtype}], "
            f"or set dtype to one of {', '.join(priced)}"
        )
    if hardware.memories and not priced:
        raise ProfileError("[memory] is priced only beside [operations]; add [operations], or remove [memory]")
