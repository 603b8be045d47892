"""Reports as flat records of raw SI numbers. What a headline would say goes in columns."""

from collections.abc import Sequence

from msgspec.structs import asdict

from energy_profiler.ir.inputs import shape_text
from energy_profiler.render.backends.spreadsheet import Record
from energy_profiler.render.views import compare_layout, headline
from energy_profiler.report import Report

_DECISIONS = {
    "battery": ("life_s", "inference_share"),
    "sending": ("payload_bytes", "energy_j", "latency_s", "break_even_energy_bytes", "break_even_latency_bytes"),
}


def layer_records(reports: Sequence[Report]) -> list[Record]:
    records: list[Record] = []
    for report in reports:
        identity = _identity(report) if len(reports) > 1 else {}
        context = _decisions(report, reports) | _context(report)
        for layer in report.layers:
            shape = None if layer.output_shape is None else shape_text(layer.output_shape)
            records.append(identity | asdict(layer) | {"output_shape": shape} | context)
    return records


def total_records(reports: Sequence[Report]) -> list[Record]:
    return [
        _identity(report)
        | asdict(report.totals)
        | {"fits": report.fits}
        | {
            f"latency_{end}_s": report.latency_estimate and getattr(report.latency_estimate, end)
            for end in ("low", "high")
        }
        | {
            f"{field.removesuffix('_j').removesuffix('_s').removesuffix('_bytes')}_saving": (
                compare_layout.saving(group[0], report, field)
            )
            for field in compare_layout.COSTS
        }
        | _decisions(report, reports)
        | _context(report)
        for group in compare_layout.by_hardware(reports)
        for report in group
    ]


def _identity(report: Report) -> dict[str, object]:
    return {"model": report.title, "hardware": report.hardware}


def _decisions(report: Report, reports: Sequence[Report]) -> dict[str, object]:
    """A column for each figure of a question that any of the reports answers."""
    return {
        f"{question}_{field}": getattr(getattr(report, question), field, None)
        for question, fields in _DECISIONS.items()
        if any(getattr(each, question) for each in reports)
        for field in fields
    }


def _context(report: Report) -> dict[str, object]:
    return {
        "input": " ".join(map(headline.input_text, report.inputs)),
        "input_source": " ".join(given.source for given in report.inputs),
        "deployed_dtype": report.deployed_dtype,
        "model_uncounted": " ".join(headline.uncounted_calls(report)),
        "doubts": headline.doubt_codes(report),
    }
