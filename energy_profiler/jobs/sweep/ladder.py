"""The variants that ``sweep --max`` tries when none is listed: narrower, with a smaller input, and in fewer bits."""

from collections.abc import Sequence

from msgspec.structs import replace

from energy_profiler.ir.dtypes import DTYPES
from energy_profiler.ir.inputs import Input
from energy_profiler.ir.traced import Traced
from energy_profiler.passes.dtypes import network_dtypes
from energy_profiler.passes.what_if import TARGET_DTYPES, Changes, is_width, on_top_of
from energy_profiler.passes.widths import is_bit_setting
from energy_profiler.report.pareto import Row, doubt_codes, is_shortlisted

WIDTHS = (0.75, 0.5, 0.35, 0.25)
SIDES = (0.75, 0.5)
_COSTS = ("energy_j", "latency_s", "flash_bytes", "peak_ram_bytes")
_SAVING = 0.99


def variants(base: Changes, traced: Traced) -> list[Changes]:
    """``base`` comes first. Bits that it sets are left as they are."""
    bits: list[Changes] = [()]
    if not any(map(is_bit_setting, base)):
        dtypes = set(base) & set(TARGET_DTYPES) or network_dtypes(traced.graph)
        bits += [("int8",), ("int8", "w4a8")] if any(DTYPES[each].is_float for each in dtypes) else [("w4a8",)]
    widths = [(), *((f"width={width}",) for width in WIDTHS)]
    return [on_top_of(base, width + narrow) for width in widths for narrow in bits]


def smaller_inputs(inputs: Sequence[Input]) -> list[tuple[Input, ...]]:
    """Both sides of a lone image, or the length of a lone signal or text."""
    if len(inputs) != 1 or len(shape := inputs[0].shape) < 2:
        return []
    if len(shape) == 4:
        axes = (2, 3) if shape[1] <= shape[3] else (1, 2)
    elif len(shape) == 3 or inputs[0].dtype in ("int32", "int64"):
        axes = (shape.index(max(shape[1:]), 1),) * 2
    else:
        return []
    shapes = (tuple(max(round(n * side), 1) if axis in axes else n for axis, n in enumerate(shape)) for side in SIDES)
    return [(replace(inputs[0], shape=each, source="given"),) for each in dict.fromkeys(shapes) if each != shape]


def _saves(row: Row, other: Row) -> bool:
    """Fewer bits save nothing on a target that converts the model anyway, or has no such layers."""
    is_cheaper = any((row[cost] or 0) < _SAVING * (other[cost] or 0) for cost in _COSTS)
    settles_doubt = bool(set(doubt_codes(other)) - set(doubt_codes(row)))
    return is_cheaper or settles_doubt or is_shortlisted(row) > is_shortlisted(other)


def pruned(rows: Sequence[Row], targets: int) -> list[Row]:
    """Nobody asked for a rung by name, so one that fails is a note, and bits that save nothing are dropped.

    The first row on each target is the model as it was given.
    """
    kept: list[Row] = []
    widest: dict[object, Row] = {}  # the last kept with each target, input and width
    for place, row in enumerate(rows):
        if place < targets or not row["error"]:
            key = (row["hardware"], row["input"], *filter(is_width, row["what_if"].split("+")))
            if key not in widest or _saves(row, widest[key]):
                kept.append(row | {"is_rung": place >= targets})
                widest[key] = row
    first, *rest = kept
    untried = {row["error"].rpartition("cannot")[2]: row["error"] for row in reversed(rows[targets:]) if row["error"]}
    return [first | {"untried": list(untried.values())[::-1]}, *rest]
