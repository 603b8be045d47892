"""Reads a CSV file of measured models, as people and spreadsheets save it."""

import math
import os
import re
from pathlib import Path

from msgspec import Struct

from energy_profiler.common.csv_table import BLANK, read_table
from energy_profiler.errors import ProfileError
from energy_profiler.ir.inputs import Input, parse_input
from energy_profiler.readers import beside

_REQUIRED = ("model", "latency_ms")
_OPTIONAL = ("input", "energy_uj", "activation_ram_kib", "weights_kib", "family", "target", "dtype", "arch")
_SI = {"latency_ms": 1e-3, "energy_uj": 1e-6, "activation_ram_kib": 1024, "weights_kib": 1024}


class Measurement(Struct, frozen=True):
    place: str  # the file and line, for messages
    model: str
    inputs: tuple[Input, ...]
    latency_s: float
    family: str  # models that are left out of the fit together
    energy_j: float | None = None
    ram_bytes: float | None = None
    flash_bytes: float | None = None
    target: str = ""
    dtype: str = ""
    arch: str = ""


def read_measurements(path: Path) -> list[Measurement]:
    table = read_table(path, _REQUIRED, _OPTIONAL, "model,input,latency_ms")
    for name in table.names:
        if name.startswith("energy") and "energy_uj" not in table.names:
            raise ProfileError(f"{table.place}: the column {name} would be ignored; give energy in µJ, as energy_uj")
    numbers = [cell for _, row in table.rows for name, cell in row.items() if name in _SI]
    decimal_mark = _decimal_mark(numbers, table.delimiter)
    measurements = []
    for place, row in table.rows:
        try:
            measurements.append(_measurement(place, row, path.parent, decimal_mark))
        except ProfileError as error:
            raise ProfileError(f"{place}: {error}") from None
    if not measurements:
        raise ProfileError(f"{path} has no rows under its header; add one for each measured model")
    return measurements


def _decimal_mark(numbers: list[str], delimiter: str) -> str | None:
    """The mark that the file's numbers show it to use. 1,234 shows nothing, so None if all are like that."""
    for number in numbers:
        found = re.search(r"([.,])\d+$", number)
        if found and not re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+|[1-9]\d{0,2}(\.\d{3})+", number):
            return found[1]
    return "." if delimiter == "," and not any("," in number for number in numbers) else None


def _measurement(place: str, row: dict[str, str], folder: Path, decimal_mark: str | None) -> Measurement:
    values = {name: _number(name, row.get(name, ""), decimal_mark) for name in _SI}
    model, latency = row.get("model", ""), values["latency_ms"]
    if not model or latency is None:
        raise ProfileError(f"its {'latency_ms' if model else 'model'} is empty; fill it in or remove the row")
    shapes = re.split(r"\s*[;+]\s*", row["input"]) if row.get("input") else []
    return Measurement(
        place,
        beside(folder, model),
        tuple(map(parse_input, shapes)),
        latency,
        row.get("family", "").casefold() or os.path.normpath(folder / model),
        values["energy_uj"],
        values["activation_ram_kib"],
        values["weights_kib"],
        row.get("target", ""),
        row.get("dtype", "").lower(),
        beside(folder, row.get("arch", "")),
    )


def _number(name: str, cell: str, decimal_mark: str | None) -> float | None:
    if cell.lower() in BLANK:
        return None
    plain = re.sub(r"(?<=\d)[\s'’](?=\d{3})", "", cell)
    if decimal_mark is None and re.search(r"[.,]\d{3}$", plain):
        raise ProfileError(f"{name} is {cell!r}, which could be a fraction or thousands; write it as 1234 or 1.2340")
    thousands = "." if decimal_mark == "," else ","
    if thousands in plain and re.fullmatch(rf"[1-9]\d{{0,2}}(\{thousands}\d{{3}})+([^{thousands}]\d*)?", plain):
        plain = plain.replace(thousands, "")
    try:
        value = float(plain.replace(",", "."))
    except ValueError:
        value = math.nan
    if not 1e-9 <= value <= 1e15:
        raise ProfileError(f"{name} is {cell!r}; make it a positive number, without a unit")
    return value * _SI[name]
