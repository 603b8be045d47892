"""Fills in the keys that a report from an earlier release lacks."""

from typing import Any

from msgspec.structs import replace

from energy_profiler.ir.doubts import Code, Doubt
from energy_profiler.ir.traced import guess_doubts
from energy_profiler.report import Report
from energy_profiler.report.cautions import Topic

# Release 0.1 stored these facts as sentences alone, which start so.
_DOUBTS = {"The model looks at values as it runs": Code.DATA_DEPENDENT, "The file has ": Code.LEFT_OUT}
_TOPICS = {"No battery life: ": Topic.NO_BATTERY_LIFE, "--sleep is under half": Topic.LOW_SLEEP}


def migrate(report: Report, stored: dict[str, Any]) -> Report:
    """``stored`` is the JSON object that ``report`` was read from."""
    if "doubts" in stored:
        return report
    noted = (Doubt(code, text.rstrip(".")) for text in report.assumptions if (code := _by_start(text, _DOUBTS)))
    shape = report.inputs[0].shape if report.inputs else ()
    return replace(
        report,
        batch=shape[0] if len(shape) > 1 else 1,
        doubts=(*guess_doubts(report.guessed, report.inputs, report.architecture), *noted),
        caution_topics=tuple(str(_by_start(text, _TOPICS) or "") for text in report.cautions),
    )


def _by_start(text: str, table: dict[str, Any]) -> Any:
    return next((entry for start, entry in table.items() if text.startswith(start)), None)
