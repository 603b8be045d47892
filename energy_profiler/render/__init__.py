"""Reports in every format."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from energy_profiler.render.document import Document
from energy_profiler.render.formats import IMAGES, Subject, find_format
from energy_profiler.render.screen import PLAIN, Screen
from energy_profiler.render.views import (
    boards_layout,
    chart_layout,
    compare_layout,
    headline,
    page_layout,
    records,
    report_layout,
    rollup,
    verify_layout,
)
from energy_profiler.report import Report
from energy_profiler.report.stored import as_data

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def render(
    reports: Sequence[Report],
    format: str,
    *,
    compare: bool = False,
    changes: bool = False,
    depth: int | None = None,
    top: int | None = None,
    screen: Screen = PLAIN,
) -> str | bytes:
    """``compare`` sets the models side by side, and needs each of them on the same targets; ``changes``
    adds the layers that differ most from the first model's.

    With neither ``depth`` nor ``top``, ``table`` rolls a long model up; other formats list every layer.
    Images are bytes.
    """

    def rolled_up() -> list[Report]:
        return [replace(report, layers=rollup.rows(report, depth, top)) for report in reports]

    to_records = records.total_records if compare else records.layer_records
    document = partial(_document, reports, format, compare, changes, depth, top)
    return find_format(format).write(
        Subject(document, lambda: as_data(rolled_up()), lambda: to_records(rolled_up())), screen
    )


def plot(
    reports: Sequence[Report], *, compare: bool = False, depth: int | None = None, top: int | None = None
) -> "Figure":
    """What the image formats show."""
    from energy_profiler.render.backends import plots

    return plots.figure(_document(reports, "png", compare, False, depth, top))


def _document(
    reports: Sequence[Report], format: str, compare: bool, changes: bool, depth: int | None, top: int | None
) -> Document:
    automatic = format == "table" and depth is None and top is None
    visual = format == "html" or format in IMAGES
    sources = page_layout.sources(reports) if visual else []
    blocks: Document = []
    if compare:
        blocks += compare_layout.layout(reports, depth, top, changes) + sources
    elif boards_layout.suits(reports) and depth is None and top is None:
        blocks += boards_layout.layout(reports, chart_layout.of_targets(reports) if visual else []) + sources
    else:
        layout = page_layout.layout if visual else report_layout.layout
        for report in reports:
            blocks += layout(report, *(rollup.for_screen(report.layers) if automatic else (depth, top)))
    return blocks + verify_layout.layout(reports, verify_layout.SCREEN_LAYERS if automatic else top)


def cautions(reports: Sequence[Report]) -> list[str]:
    """What a reader must not miss, one line each, to go with a format that has no headline."""
    return [*headline.cautions(reports), *compare_layout.input_cautions(reports), *verify_layout.cautions(reports)]


def notebook_html(report: Report) -> str:
    from energy_profiler.render.backends import notebook

    return notebook.write(report_layout.layout(report, depth=None, top=None) + verify_layout.layout([report], None))
