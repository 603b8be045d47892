"""One model on one target, as a page: leading figures, charts, a tree of layers, and sources."""

from collections.abc import Callable, Sequence

from energy_profiler.common import units
from energy_profiler.render.document import Document, Heading, Notes, Remark, Tile, Tiles
from energy_profiler.render.views import chart_layout, headline, report_layout, rollup, tree_layout
from energy_profiler.report import Estimate, Report
from energy_profiler.report.metrics import OF_REQUEST


def layout(report: Report, depth: int | None, top: int | None) -> Document:
    heading, *facts = report_layout.headline_blocks(report)
    layers: Document = [
        Heading("Layers"),
        Remark("A parent is the sum of its children. Click a column's title to sort by it."),
        tree_layout.layout(report, rollup.rows(report, depth, top)),
    ]
    return [
        heading,
        _tiles(report),
        *facts,
        *chart_layout.of_report(report, depth, top),
        *(layers if report.layers else []),
        *report_layout.assumptions(report),
        *sources([report]),
    ]


def sources(reports: Sequence[Report]) -> Document:
    """Each once, with the targets that rest on it if there are several."""
    targets: dict[str, dict[str, None]] = {}
    for report in reports:
        for text in report.sources:
            targets.setdefault(text, {})[report.hardware] = None
    several = len({report.hardware for report in reports}) > 1
    items = [f"{', '.join(ids)}: {text}" if several else text for text, ids in targets.items()]
    return [Notes("Sources", items)] if items else []


def _tiles(report: Report) -> Tiles:
    totals = report.totals
    whole = "the whole request" if report.generation else "a training step" if report.training else "an inference"
    scope = whole if report.covers_device else f"{whole}, on operations and memory only"
    request = ((metric, value) for metric in OF_REQUEST.values() if (value := metric.of(report)) is not None)
    return Tiles(
        [
            *(Tile(metric.title, metric.show(value), "") for metric, value in request),
            _cost("Energy", totals.energy_j, report.energy_estimate, units.joules, scope, report),
            _cost("Latency", totals.latency_s, report.latency_estimate, units.seconds, whole, report),
            _memory(report, "Peak RAM", totals.peak_ram_bytes, report.ram_limit_bytes),
            _memory(
                report,
                "Flash with code" if report.code_bytes else "Flash",
                totals.flash_bytes + report.code_bytes,
                report.flash_limit_bytes,
            ),
        ]
    )


def _cost(
    label: str, value: float | None, estimate: Estimate | None, show: Callable[[float], str], scope: str, report: Report
) -> Tile:
    if value is None:
        return Tile(label, units.DASH, "not given by this profile")
    details = [f"likely {show(estimate.low)} to {show(estimate.high)}" if estimate else scope]
    if report.uncounted:
        details.append("leaves out uncounted operators")
    if report.doubts:
        details.append("in doubt: see below")
    if report.cautions:
        details.append("see the caution below")
    return Tile(label, show(value), "; ".join(details), alarming=len(details) > 1)


def _memory(report: Report, label: str, need: int, limit: int | None) -> Tile:
    if limit is None:
        return Tile(label, units.byte_size(need), "the profile states no limit")
    return Tile(label, units.byte_size(need), headline.limit_text(report, need, limit), alarming=need > limit)
