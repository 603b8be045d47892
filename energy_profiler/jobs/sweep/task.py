"""One candidate's work, wherever it runs: record it once for each input, and price it many times."""

import os
import pickle
from collections.abc import Iterable, Iterator
from contextlib import chdir
from itertools import product
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from energy_profiler.api import price_variant, trace
from energy_profiler.cost.target import Hardware
from energy_profiler.errors import ProfileError, explain, first_line
from energy_profiler.ir.inputs import as_inputs
from energy_profiler.ir.traced import Traced
from energy_profiler.jobs.sweep import ladder
from energy_profiler.passes.what_if import Changes
from energy_profiler.render.views import headline
from energy_profiler.render.views.records import blank_row, report_row
from energy_profiler.report.pareto import Row
from energy_profiler.spec import Spec

Finished = tuple[int, list[Row]]  # a task's number, and its rows


class Plan(Struct, frozen=True):
    """What every candidate is crossed with."""

    spec: Spec  # without a model or inputs
    sizes: list[Any]  # each is one call's inputs, or None for the model's own
    variants: list[Changes]
    targets: list[Hardware]
    folder: str  # where relative paths start
    keeps_reports: bool = False  # each row then holds its whole report, as JSON
    ladder: Changes | None = None  # if set, the default variants are tried, each on top of these changes


class Task(Struct, frozen=True):
    number: int
    name: str
    model: Any
    plan: Plan

    def __reduce__(self) -> tuple[Any, ...]:
        """Lambdas and a notebook's classes travel too, whichever pickler an executor uses."""
        import cloudpickle

        return _unpack, (cloudpickle.dumps(astuple(self)),)

    def run(self) -> Finished:
        # The next candidate must be found even if this one changes the working directory.
        with chdir(self.plan.folder if os.path.isdir(self.plan.folder) else "."):  # noqa: PTH112
            try:
                model = self.model() if callable(self.model) and not is_module(self.model) else self.model
            except (Exception, SystemExit) as error:
                return self.failed(reason(error))
            return self.number, [row for size in self.plan.sizes for row in self._rows(model, size)]

    def failed(self, why: str) -> Finished:
        return self.number, [row for size in self.plan.sizes for row in self._failures(size, self.plan.variants, why)]

    def _rows(self, model: Any, size: Any) -> Iterator[Row]:
        plan, spec = self.plan, replace(self.plan.spec, model=model, inputs=size)
        try:
            traced = replace(trace(spec), name=self.name, other_sizes=[])
        except Exception as error:
            yield from self._failures(size, plan.variants, explain(error))
            return
        if plan.ladder is None:
            yield from self._priced(spec, traced, plan.variants)
            return
        variants = ladder.variants(plan.ladder, traced)
        rows = list(self._priced(spec, traced, variants))
        for inputs in () if traced.graph.tokens else ladder.smaller_inputs(traced.inputs):
            try:
                smaller = replace(trace(replace(spec, inputs=inputs)), name=self.name)
                rows += self._priced(spec, smaller, variants)
            except ProfileError as error:
                rows += self._failures(inputs, variants[:1], str(error))
        yield from ladder.pruned(rows, len(plan.targets))

    def _priced(self, spec: Spec, traced: Traced, variants: Iterable[Changes]) -> Iterator[Row]:
        for changes in variants:
            try:
                for report in price_variant(spec, traced, changes, self.plan.targets):
                    yield report_row(report) | {"report": self.plan.keeps_reports and msgspec.json.encode(report)}
            except Exception as error:
                yield from self._failures(spec.inputs, [changes], explain(error))

    def _failures(self, size: Any, variants: Iterable[Changes], why: str) -> Iterator[Row]:
        known = {"model": self.name, "input": "+".join(map(headline.input_text, as_inputs(size))), "error": why}
        for changes, target in product(variants, self.plan.targets):
            yield blank_row() | known | {"what_if": "+".join(changes + self.plan.spec.labels), "hardware": target.id}


def is_module(model: Any) -> bool:
    """Asked without importing torch, which a sweep of graph files never needs."""
    return hasattr(model, "named_modules") and not isinstance(model, type)


def reason(error: BaseException) -> str:
    """For a failure in the user's own factory, generator or executor."""
    return str(error) if isinstance(error, ProfileError) else f"{type(error).__name__}: {first_line(error)}"


def _unpack(packed: bytes) -> Task:
    return Task(*pickle.loads(packed))
