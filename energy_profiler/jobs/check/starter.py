"""Writes a first config from the models at hand."""

import glob
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import tomlkit

from energy_profiler.ir.doubts import Code
from energy_profiler.ir.inputs import shape_text
from energy_profiler.jobs.check.config import SCHEMA, SECTION
from energy_profiler.jobs.check.paths import own_folders
from energy_profiler.report import Report
from energy_profiler.report.gate import weigh
from energy_profiler.report.limits import Budget

_EXTENSIONS = (".pt", ".pth", ".pt2", ".onnx", ".tflite", ".safetensors", ".ckpt")
_ROOM = "+5%"
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f]+")  # would end a comment, or spoil the file


def find_models(folder: Path) -> list[str]:
    files = (inner / name for inner, names in own_folders(folder) for name in names)
    return sorted(file.as_posix() for file in files if file.suffix in _EXTENSIONS)


def config_text(models: Mapping[str, Sequence[Report] | str], settings: Mapping[str, Any], root: str | None) -> str:
    """``models`` gives each one's reports, or why it has none. A doubt is left as a comment, to be confirmed.

    If they were found by searching a ``root``, the config lists all files of their kinds at any depth below it.
    """
    reports = [report for each in models.values() if not isinstance(each, str) for report in each]
    cost = next(
        (
            name
            for name, field in (("energy", "energy_j"), ("latency", "latency_s"))
            if all(getattr(r.totals, field) for r in reports)
        ),
        "macs",
    )
    lines = [f"[tool.{SECTION}]", _line("schema", SCHEMA), *(_line(key, value) for key, value in settings.items())]
    lines += [_line("baselines", "baselines"), *(_line(f"max.{metric}", _ROOM) for metric in (cost, "flash", "ram"))]
    if root:
        for suffix in dict.fromkeys(PurePosixPath(name).suffix for name in models):
            lines += _entry(str(PurePosixPath(glob.escape(root), "**", f"*{suffix}")))
    for name, found in models.items():
        notes = [found] if isinstance(found, str) else _to_confirm(found)
        if notes or not root:
            lines += _entry(name) + [f"# {_UNPRINTABLE.sub(' ', note)}" for note in notes]
    return "\n".join(lines) + "\n"


def _entry(path: str) -> list[str]:
    return ["", f"[[tool.{SECTION}.models]]", _line("path", path)]


def _to_confirm(reports: Sequence[Report]) -> list[str]:
    """A guess is settled by stating it. Any other doubt, and an uncounted operator, by accepting it."""
    first = reports[0]
    doubts = list(dict.fromkeys(doubt for report in reports for doubt in weigh(report, Budget())))
    shapes = [
        (f"{given.name}=" if given.name and len(first.inputs) > 1 else "")
        + shape_text(given.shape)
        + ("" if given.dtype == "float32" else f":{given.dtype}")
        for given in first.inputs
    ]
    guesses = {
        Code.GUESSED_INPUT.value: _line("input", shapes[0] if len(shapes) == 1 else shapes),
        Code.GUESSED_ARCHITECTURE.value: _line("arch", first.guessed_arch or ""),
    }
    codes = dict.fromkeys(doubt.code for doubt in doubts)
    lines = [f"{guesses[code]}  # a guess: confirm it and remove the first #" for code in codes if code in guesses]
    lines += [f"{doubt.code}: {doubt.text}" for doubt in doubts if doubt.code not in guesses]
    if others := [code for code in codes if code not in guesses]:
        lines.append(f"{_line('accept', others)}  # to pass it as counted, remove the first #")
    return lines


def _line(key: str, value: Any) -> str:
    return f"{key} = {tomlkit.item(value).as_string()}"
