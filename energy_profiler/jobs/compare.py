"""Models and saved reports side by side. The ``profile`` command is the case of one."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

from msgspec.structs import replace

from energy_profiler.api import profile_spec
from energy_profiler.cost.target import Hardware
from energy_profiler.errors import ProfileError
from energy_profiler.hardware import load_hardware
from energy_profiler.passes.what_if import Changes
from energy_profiler.render.text import printable
from energy_profiler.render.views.headline import inputs_text
from energy_profiler.report import Report
from energy_profiler.report.stored import is_saved_report, load_reports
from energy_profiler.spec import Spec


class Comparison:
    """Saved reports are read at once, so that the targets are known before any model is opened."""

    def __init__(self, models: Sequence[str], spec: Spec, variants: Sequence[Changes]) -> None:
        self.saved = {model: load_reports(model) for model in models if is_saved_report(model)}
        if self.saved and (any(variants) or spec.verify or spec.labels):
            raise ProfileError("a saved report cannot be changed or recounted; give the model itself")
        # A model beside a saved report is profiled on its targets, unless the user says otherwise.
        like = [report.hardware for report in next(iter(self.saved.values()), ())]
        self.models, self.spec, self.variants = models, replace(spec, hw=spec.hw or like), variants

    @property
    def has_several(self) -> bool:
        """Whether any target gets more than one report."""
        held = ([report.hardware for report in reports] for reports in self.saved.values())
        return len(self.models) * len(self.variants) > 1 or any(len(set(ids)) < len(ids) for ids in held)

    def reports(self) -> list[Report]:
        reports = []
        for model in self.models:
            if model in self.saved:
                reports += _select(model, self.saved[model], self.spec.targets)
            else:
                reports += profile_spec(replace(self.spec, model=model), self.variants, load_apart(self.spec))
        # A file's name need not be valid Unicode.
        return [replace(each, model=printable(each.model), hardware=printable(each.hardware)) for each in reports]


def load_apart(spec: Spec) -> list[Hardware]:
    """Its targets. An edited copy of a profile keeps its id, so two with one id are named as they were typed."""
    loaded = {str(name): load_hardware(name) for name in spec.targets}
    ids = [target.id for target in loaded.values()]
    return [replace(target, id=name) if ids.count(target.id) > 1 else target for name, target in loaded.items()]


def _select(name: str, saved: list[Report], targets: Sequence[str]) -> list[Report]:
    """A file from ``compare`` or ``sweep`` may hold a model with several what-ifs and inputs."""
    subjects: dict[object, dict[str, Report]] = {}
    for each in saved:
        subjects.setdefault((each.model, each.what_if, inputs_text(each)), {})[each.hardware.lower()] = each
    one_model = len({report.model for report in saved}) == 1
    selected = []
    for by_target, target in product(subjects.values(), targets):
        report = by_target.get(target.lower()) or by_target.get(Path(target).stem.lower())
        if report is None:
            held = ", ".join(dict.fromkeys(report.hardware for report in saved))
            raise ProfileError(f"{name!r} has no report on {target}; give --hw one that it has: {held}")
        selected.append(replace(report, model=name if one_model else f"{name}: {report.model}"))
    return selected
