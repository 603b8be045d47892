"""A sweep from start to finish, keeping every row whatever stops it."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from energy_profiler.common.progress import with_progress
from energy_profiler.errors import ProfileError
from energy_profiler.jobs.compare import load_apart
from energy_profiler.jobs.sweep import local, remote
from energy_profiler.jobs.sweep.accuracy import Accuracies
from energy_profiler.jobs.sweep.candidates import Candidate, candidates, sizes
from energy_profiler.jobs.sweep.schedule import schedule
from energy_profiler.jobs.sweep.task import Finished, Plan, Task, reason
from energy_profiler.report.limits import metric_name
from energy_profiler.report.metrics import METRICS
from energy_profiler.report.pareto import Row, mark_fronts, mark_largest
from energy_profiler.spec import Spec


def make_plan(spec: Spec, keeps_reports: bool = False) -> Plan:
    """The spec's inputs are alternatives. Its targets are loaded here, so that no worker needs their files."""
    crossed = sizes(spec.inputs), spec.variants, load_apart(spec)
    ladder = spec.changes if spec.limits and len(crossed[0]) == 1 and not spec.lists_variants else None
    bare = replace(spec, inputs=None, hw=(), what_if=(), dtype=())
    return Plan(bare, *crossed, str(Path.cwd()), keeps_reports, ladder)


def run_sweep(
    models: Any, plan: Plan, accuracy: Any, executor: Any, workers: int | None, rank: str | None = None
) -> tuple[list[Row], bool]:
    """The rows, and whether Ctrl-C cut them short."""
    if workers is not None and workers < 0:
        raise ProfileError(f"workers is {workers}; give 0 to stay in this process, or more")
    cost = None if rank is None else METRICS[metric_name(rank, METRICS)].field
    accuracies = Accuracies(accuracy, len(plan.sizes) > 1)
    named, total = candidates(models)
    if total != 1:  # the models are then the variants
        plan = replace(plan, ladder=None)
    if isinstance(named, list):
        accuracies.check_names([name for name, _ in named])
    finished: list[Finished] = []
    interrupted = False
    try:
        size = local.default_workers() if workers is None else workers
        pool = local.LocalWorkers(size) if executor is None else remote.ExecutorWorkers(executor, workers)
        with closing(schedule(_tasks(named, plan, finished), pool)) as results:
            for result in with_progress(results, total, "Sweeping"):
                finished.append(result)  # one at a time, since Ctrl-C may come between any two
    except KeyboardInterrupt:
        interrupted = True
    rows = [row for _, rows in sorted(finished, key=lambda each: each[0]) for row in rows]
    for row in rows:
        row.update(accuracy=None if row.get("is_rung") else accuracies.of(row), rank=cost)
    mark_fronts(rows)
    if plan.spec.limits:
        mark_largest(rows)
    return rows, interrupted


def _tasks(named: Iterable[Candidate], plan: Plan, finished: list[Finished]) -> Iterator[Task]:
    try:
        for number, (name, model) in enumerate(named):
            yield Task(number, name, model, plan)
    except Exception as error:  # the user's generator, which cannot go on
        finished.append(Task(sys.maxsize, "(the remaining models)", None, plan).failed(reason(error)))
