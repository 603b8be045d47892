"""Holds one report to a budget. Whatever it cannot be sure of, it does not pass."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from energy_profiler.budget.limits import METRICS, Budget, Limit
from energy_profiler.changes import Change, layer_changes
from energy_profiler.errors import ProfileError
from energy_profiler.inputs import shape_text
from energy_profiler.report import Report

Status = Literal["within", "over", "unknown"]
EXIT_STATUS: dict[Status, int] = {"within": 0, "over": 1, "unknown": 2}

_SHOWN_CHANGES = 5
_ROUNDING = 1 + 1e-12  # a limit typed as the exact figure must not fail on its last bit


class Outcome(Struct, frozen=True):
    """One limit, in SI units."""

    metric: str
    budget: str  # as it was written, or "fit"
    limit: float
    value: float
    baseline: float | None
    excess: float  # 0 when within the limit
    changes: list[Change]  # when over: the layers that changed most, or without a baseline, the costliest


class Verdict(Struct, frozen=True):
    model: str
    hardware: str
    outcomes: Sequence[Outcome] = ()
    problems: Sequence[str] = ()  # why it cannot tell, each with its remedy
    cautions: Sequence[str] = ()

    @property
    def status(self) -> Status:
        return "unknown" if self.problems else "over" if any(o.excess for o in self.outcomes) else "within"


def judge(report: Report, budget: Budget, baseline: Report | str | None, budget_required: bool = True) -> Verdict:
    """In place of a baseline there may be the reason why it cannot be had. The absolute limits are still told."""
    problems = list(doubts(report))
    if uncounted := sorted({entry.op for entry in report.uncounted} - set(budget.accepted)):
        problems.append(
            f"the totals leave out {', '.join(uncounted)}; allow each with --accept or accept in the config"
        )
    if budget_required and not (budget.limits or budget.must_fit):
        problems.append("no budget is given; set one, as in --max energy=150uJ or --fit")
    unavailable = []
    if isinstance(baseline, str):
        unavailable, baseline = [baseline], None
    elif baseline and (mismatch := _mismatch(report, baseline)):
        problems.append(f"the baseline {mismatch}; if that is intended, remake it with check --update")
        baseline = None
    elif not baseline and (relative := [limit for limit in budget.limits if limit.share is not None]):
        problems.append(f"{relative[0].metric}={relative[0].text} needs a baseline; give --baseline FILE")

    limits = list(budget.limits)
    if budget.must_fit:
        sizes = {"flash": report.flash_limit_bytes, "ram": report.ram_limit_bytes}
        limits += [Limit(metric, "fit", size) for metric, size in sizes.items() if size is not None]
        if report.fits is None:
            problems.append(f"{report.hardware} states no memory sizes to fit; use a board, or limit flash and ram")
        elif report.fits and _weights_have_no_room(report):
            problems.append(
                f"{report.hardware} states no flash, and the weights do not fit in its RAM beside the activations; "
                "shrink the model, or give the profile a flash_kib"
            )
    outcomes = []
    for limit in limits:
        if getattr(report.totals, METRICS[limit.metric].field) is None:
            problems.append(f"{report.hardware} gives no {limit.metric}; limit another metric or use another target")
        elif limit.share is not None and baseline and getattr(baseline.totals, METRICS[limit.metric].field) is None:
            problems.append(f"the baseline gives no {limit.metric}; remake it with check --update")
        elif baseline or limit.share is None:
            outcomes.append(_outcome(report, limit, baseline))
    return Verdict(report.model, report.hardware, outcomes, problems + unavailable, report.cautions)


def _weights_have_no_room(report: Report) -> bool:
    needed = report.totals.flash_bytes + report.totals.peak_ram_bytes
    return report.flash_limit_bytes is None and needed > (report.ram_limit_bytes or 0)


def doubts(report: Report) -> Iterator[str]:
    if "input" in report.guessed:
        shapes = " and ".join(shape_text(given.shape) for given in report.inputs)
        yield f"the input size, {shapes}, is a guess; give it with --input or as input in the config"
    if "architecture" in report.guessed:
        yield f"the architecture, {report.architecture}, is a guess; give it with --arch or as arch in the config"


def _mismatch(report: Report, baseline: Report) -> str | None:
    def inputs(of: Report) -> str:
        return " ".join(f"{shape_text(given.shape)}:{given.dtype}" for given in of.inputs)

    if baseline.hardware != report.hardware:
        return f"is for {baseline.hardware}, not {report.hardware}"
    if baseline.hardware_digest != report.hardware_digest:
        return f"was priced with different numbers in the profile {report.hardware}"
    if baseline.what_if != report.what_if:
        return f"is for {baseline.title}, not {report.title}"
    if inputs(baseline) != inputs(report):
        return f"is for the input {inputs(baseline)}, not {inputs(report)}"
    if "architecture" in baseline.guessed:
        return "rests on a guessed architecture"
    return None


def _outcome(report: Report, limit: Limit, baseline: Report | None) -> Outcome:
    field = METRICS[limit.metric].field
    value, before = getattr(report.totals, field), getattr(baseline.totals, field) if baseline else None
    most = limit.amount + (limit.share or 0) * (before or 0)
    if value <= most * _ROUNDING:
        return Outcome(limit.metric, limit.text, most, value, before, 0, [])
    changes = layer_changes(baseline, report, field)[:_SHOWN_CHANGES]
    return Outcome(limit.metric, limit.text, most, value, before, value - most, changes)


def find_baseline(stored: Sequence[Report], report: Report, label: str, by_name: bool) -> Report:
    """The stored report to hold this one to. A file about one model serves whatever that model was called."""
    if by_name or len({each.model for each in stored}) != 1:
        stored = [each for each in stored if each.model == report.model]
    if not stored:
        raise ProfileError(f"{label} has no report for {report.model}; add it with check --update")
    matching = [each for each in stored if each.hardware == report.hardware] or stored[:1]
    if len(matching) > 1:
        raise ProfileError(f"{label} has several reports for {report.model} on {report.hardware}; keep one")
    return matching[0]
