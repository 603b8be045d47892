"""Runs budget jobs: profiles each model, finds its baseline and asks the gate."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from energy_profiler.api import profile_each
from energy_profiler.budget.config import Job
from energy_profiler.budget.gate import Verdict, doubts, find_baseline, judge
from energy_profiler.budget.limits import Budget, parse_limit
from energy_profiler.errors import ProfileError
from energy_profiler.render.check_layout import verdict_text
from energy_profiler.report import Report
from energy_profiler.stored import baseline_text, is_saved_report, load_reports

# A job's report on each of its targets, or why it has none.
Profiled = Sequence[Report] | str


def profile_job(job: Job) -> Profiled:
    try:
        if job.problem:
            return job.problem
        if is_saved_report(job.model):
            raise ProfileError("it is a saved report; check the model itself, with the report as --baseline")
        reports = profile_each(
            job.model, job.inputs or None, hw=list(job.budgets), what_if=job.changes, arch=job.arch, trust=job.trust
        )
    except ProfileError as error:
        return str(error)
    return [replace(report, model=job.name) for report in reports]


def verdicts(results: Sequence[tuple[Job, Profiled]], budget_required: bool = True) -> list[Verdict]:
    stored = cache(load_reports)
    sharers = Counter(job.baseline for job, _ in results)
    found = []
    for job, reports in results:
        if isinstance(reports, str):
            found.append(Verdict(job.name, ", ".join(Path(target).stem for target in job.budgets), problems=[reports]))
            continue
        for report, budget in zip(reports, job.budgets.values(), strict=True):
            baseline: Report | str | None = None
            try:
                if job.baseline:
                    label = f"the baseline {os.path.relpath(job.baseline)}"
                    if not job.baseline.exists():
                        raise ProfileError(f"{label} is missing; write it with check --update")
                    baseline = find_baseline(stored(job.baseline), report, label, by_name=sharers[job.baseline] > 1)
            except ProfileError as error:
                baseline = str(error)
            found.append(judge(report, budget, baseline, budget_required))
    return found


def updated_baselines(results: Sequence[tuple[Job, Profiled]]) -> dict[Path, str]:
    """The new text of each baseline file. Reports in it on other models or targets stay."""
    fresh: dict[Path, list[Report]] = {}
    for job, reports in results:
        if job.baseline and not isinstance(reports, str) and not any(doubts(reports[0])):
            fresh.setdefault(job.baseline, []).extend(reports)
    texts = {}
    for path, reports in fresh.items():
        old = load_reports(path) if path.exists() else []
        merged = {(report.model, report.hardware): report for report in (*old, *reports)}
        texts[path] = baseline_text([merged[key] for key in sorted(merged)])
    return texts


def assert_within(
    report: Report,
    limits: Mapping[str, Any],
    baseline: Report | str | os.PathLike[str] | None,
    fit: bool,
    accept: Sequence[str],
) -> None:
    __tracebackhide__ = True
    parsed = [
        parse_limit(metric, text)
        for metric, given in limits.items()
        for text in (given if isinstance(given, list | tuple) else [given])
    ]
    if baseline is not None and not isinstance(baseline, Report):
        baseline = find_baseline(load_reports(baseline), report, repr(os.fspath(baseline)), by_name=False)
    verdict = judge(
        report, Budget(tuple(parsed), fit, (accept,) if isinstance(accept, str) else tuple(accept)), baseline
    )
    if verdict.status != "within":
        raise AssertionError(verdict_text(verdict))
