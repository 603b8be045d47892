"""One model on many targets: where it fits, how fast, at what energy."""

from collections.abc import Sequence

from energy_profiler.common import units
from energy_profiler.render.document import Column, Document, Facts, Heading, Notes, Remark, Table
from energy_profiler.render.views import decision_facts, headline
from energy_profiler.render.views.report_layout import model_facts
from energy_profiler.report import Estimate, Report, fit

# With more targets than this, a report for each would bury the comparison.
MOST_FULL_REPORTS = 3


def layout(reports: Sequence[Report]) -> Document:
    first = reports[0]
    has_battery = any(report.battery for report in reports)
    marks: dict[str, str] = {}
    rows = []
    for report in reports:
        notes = [marks.setdefault(text, chr(ord("a") + len(marks))) for text in report.caution_summaries]
        rows.append(
            (
                report.hardware,
                report.deployed_dtype,
                _verdict(report),
                units.seconds(report.totals.latency_s),
                "sim." if report.simulated and not report.latency_estimate else _error(report.latency_estimate),
                units.joules(report.totals.energy_j),
                units.byte_size(report.totals.flash_bytes),
                units.byte_size(report.totals.peak_ram_bytes),
                *([units.duration(report.battery.life_s if report.battery else None)] if has_battery else []),
                "".join(sorted(notes)),
            )
        )
    columns = [
        Column("Target", shorten_to=18),
        Column("As", optional=1),
        Column("Fits"),
        *(Column(title, numeric=True) for title in ("Latency", "Error", "Energy")),
        Column("Flash", numeric=True, optional=2),
        Column("RAM", numeric=True, optional=1 if has_battery else 0),
        *([Column("Battery", numeric=True)] if has_battery else []),
        Column("See"),
    ]
    shared = [text for text in first.assumptions if all(text in report.assumptions for report in reports)]
    notes = [f"{mark}: {topic}" for topic, mark in marks.items()]
    doubts = headline.doubt_facts(reports, [report.hardware for report in reports])
    return [
        Heading(f"{first.title} on {len(reports)} targets"),
        Facts(doubts + model_facts(first) + decision_facts.shared_facts(reports)),
        Table(columns, rows),
        Remark(
            "Error is the median latency error on models left out of a board's fit, in brackets if borrowed from "
            "other boards; a dash means that the profile was not fitted to measurements, or that the count may not be "
            "whole. For a target's layers, error band and assumptions, give it alone to --hw."
            + " Ethos-U targets are not in all, since each runs a compiler; name one, as in --hw ethos-u55-128."
            * (not any(report.npu for report in reports))
        ),
        *headline.other_sizes(first, f"On {first.hardware} at"),
        *(Notes(title, texts) for title, texts in (("Cautions", notes), ("Assumptions", shared)) if texts),
    ]


def _verdict(report: Report) -> str:
    if report.fits is not False:
        return headline.fit_word(report)
    over = [fit.MEMORIES[memory] for memory in fit.exceeded(report)]
    return f"NO {'+'.join(over + ['kernel'] * bool(report.unsupported))}".rstrip()


def _error(estimate: Estimate | None) -> str:
    if not estimate:
        return units.DASH
    return f"({estimate.median_error:.0%})" if estimate.is_borrowed else f"{estimate.median_error:.0%}"
