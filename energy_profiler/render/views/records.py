"""Reports as flat records of raw SI numbers. What a headline would say goes in columns."""

from collections.abc import Iterable, Sequence
from math import isfinite

from msgspec.structs import asdict

from energy_profiler.ir.inputs import shape_text
from energy_profiler.render.backends.spreadsheet import Record
from energy_profiler.render.views import compare_layout, headline
from energy_profiler.report import Report
from energy_profiler.report.metrics import ON_TARGET
from energy_profiler.report.pareto import COLUMNS, FIGURES, REQUEST, STANDING, Row
from energy_profiler.report.shortlist import shortfall, standing_text

_CONTEXT = ("input", "batch", "input_source", "deployed_dtype", "model_uncounted", "doubts", "unsupported")
_DECISIONS = {
    "battery": ("life_s", "inference_share"),
    "sending": ("payload_bytes", "energy_j", "latency_s", "break_even_energy_bytes", "break_even_latency_bytes"),
}


def blank_row() -> Row:
    return {name: "" if kind is str else None for name, kind in COLUMNS.items()} | {"pareto": False}


def report_row(report: Report) -> Row:
    """A whole report as one row. A sweep keeps all of its columns, and the other records pick theirs."""
    band = report.latency_estimate
    return blank_row() | {
        "model": report.model,
        "input": "+".join(map(headline.input_text, report.inputs)),
        "batch": report.batch,
        "what_if": "+".join(report.what_if),
        "hardware": report.hardware,
        **asdict(report.totals),
        "fits": report.fits,
        "latency_low_s": band and band.low,
        "latency_high_s": band and band.high,
        "model_dtype": report.model_dtype,
        "deployed_dtype": report.deployed_dtype,
        "input_source": "+".join(given.source for given in report.inputs),
        "architecture": report.architecture or "",
        "guessed": " ".join(dict.fromkeys(report.guessed)),
        "uncounted": " ".join(headline.uncounted_calls(report)),
        "unsupported": headline.unsupported_names(report),
        "cautions": " | ".join(report.cautions),
        "doubts": headline.doubt_codes(report),
        "notes": [*map(headline.doubt_text, report.doubts), *report.caution_summaries],  # these two are for layouts
        "fit_word": headline.fit_word(report),
        **(asdict(report.generation) if report.generation else {}),
        **({"battery_life_s": report.battery.life_s} if report.battery else {}),
        **_standing(report),
    }


def _standing(report: Report) -> Row:
    if not (standing := report.standing):
        return {}
    factor = shortfall(standing)
    return dict(
        zip(STANDING, (standing.status, standing_text(standing), factor if isfinite(factor) else None), strict=True)
    )


def layer_records(reports: Sequence[Report]) -> list[Record]:
    records: list[Record] = []
    for report in reports:
        identity = _identity(report) if len(reports) > 1 else {}
        context = _decisions(report, reports) | _pick(report_row(report), _CONTEXT)
        for layer in report.layers:
            shape = None if layer.output_shape is None else shape_text(layer.output_shape)
            records.append(identity | asdict(layer) | {"output_shape": shape} | context)
    return records


def total_records(reports: Sequence[Report]) -> list[Record]:
    return [
        _identity(report)
        | _pick(row := report_row(report), FIGURES)
        | {
            f"{field.removesuffix('_j').removesuffix('_s').removesuffix('_bytes')}_saving": (
                compare_layout.saving(group[0], report, field)
            )
            for field in (metric.field for metric in ON_TARGET.values())
        }
        | _decisions(report, reports)
        | _pick(row, _CONTEXT)
        for group in compare_layout.by_hardware(reports)
        for report in group
    ]


def _identity(report: Report) -> dict[str, object]:
    return {"model": report.title, "hardware": report.hardware}


def _decisions(report: Report, reports: Sequence[Report]) -> dict[str, object]:
    """A column for each figure of a question that any of the reports answers."""
    request = REQUEST if any(each.generation for each in reports) else ()
    return (
        {field: getattr(report.generation, field, None) for field in request}
        | {
            f"{question}_{field}": getattr(getattr(report, question), field, None)
            for question, fields in _DECISIONS.items()
            if any(getattr(each, question) for each in reports)
            for field in fields
        }
        | _standing(report)
    )


def _pick(row: Row, columns: Iterable[str]) -> dict[str, object]:
    """Beside a layer's figures, ``model_uncounted`` says that it describes the whole model."""
    return {name: row["uncounted" if name == "model_uncounted" else name] for name in columns}
