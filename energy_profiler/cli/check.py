"""The ``check`` command."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from msgspec.structs import replace
from typer import Argument, Option

from energy_profiler.cli.destination import Destination
from energy_profiler.cli.options import ModelOptions, OutputOptions
from energy_profiler.cli.streams import progress, say, stdout_to_stderr
from energy_profiler.errors import ProfileError
from energy_profiler.spec import parse_spec

if TYPE_CHECKING:
    from energy_profiler.jobs.check.config import Job
    from energy_profiler.jobs.check.run import Profiled


@dataclass(frozen=True)
class BudgetOptions:
    limits: Annotated[
        list[str] | None,
        Option(
            "--max",
            metavar="METRIC=LIMIT",
            help="A limit on energy, compute_energy, latency, size, flash, ram, macs, mul or params: "
            "absolute (150uJ) or against the baseline (+5%). Repeat it for several.",
        ),
    ] = None
    fit: Annotated[bool, Option("--fit", help="The model must fit the board's flash and RAM.")] = False
    baseline: Annotated[Path | None, Option("--baseline", metavar="FILE", help="A JSON report to compare with.")] = None
    accept: Annotated[
        list[str] | None,
        Option("--accept", metavar="NAME", help="Pass despite the doubt with this code, or this uncounted operator."),
    ] = None


def check(
    options: ModelOptions,
    budget: BudgetOptions,
    output: OutputOptions,
    models: Annotated[list[str] | None, Argument(metavar="[MODEL]...", hidden=True)] = None,
    config: Annotated[
        Path | None, Option("--config", metavar="FILE", help="The budgets.  [default: the nearest pyproject.toml]")
    ] = None,
    update: Annotated[bool, Option("--update", help="Write the baselines first.")] = False,
    init: Annotated[bool, Option("--init", help="Write a first config and baselines for the models here.")] = False,
    summary: Annotated[
        Path | None, Option("--summary", metavar="FILE", help="Also append Markdown to FILE, as for a job summary.")
    ] = None,
) -> None:
    """Fail when a model is over its budget.

    The exit status is 0 within budget, 1 over it, and 2 when that cannot be told.
    Without options, it checks all that [tool.energy-profile] lists.

    \b
    Examples:
      energy-profile check model.pt --input 1x3x112x112 --max energy=150uJ --max size=512KiB
      energy-profile check model.pt --input 1x3x112x112 --baseline main.json --max energy=+5%
      energy-profile check --init
      energy-profile check -o results.xml
    """
    from energy_profiler.jobs.check.config import find_config
    from energy_profiler.jobs.check.run import verdicts
    from energy_profiler.render.views import check_layout
    from energy_profiler.report.gate import EXIT_STATUS

    if init:
        if budget != BudgetOptions() or output != OutputOptions() or summary:
            raise ProfileError("--init writes a budget of its own; run it alone, then edit the config")
        return _initialise(models or [], options, config or Path("pyproject.toml"))
    jobs, unchecked = _jobs(models or [], options, budget, config)
    known = [*jobs, *unchecked, *(_jobs_nearby() if (output.file or summary) and not config else [])]
    _keep_off_baselines([output.file, summary], known)
    read = [source for job in known for source in (job.spec.model, job.spec.arch, job.baseline, *job.budgets)]
    sources = [str(source) for source in (*read, config or find_config()) if source]
    destinations = [Destination(output.file, output.format, sources, tests=True)]
    if not destinations[0].is_stdout:
        destinations.append(Destination(None, "table", []))  # so that a CI log shows why
    if summary:
        if destinations[0].replaces(summary):
            raise ProfileError(f"-o would replace the summary {str(summary)!r}; give them different names")
        destinations.append(Destination(str(summary), "md", sources, append=True))
    if update and not any(job.baseline or job.problem for job in jobs):
        raise ProfileError("--update has nowhere to write; give --baseline FILE, or set baselines in the config")
    results = _profile(jobs)
    if update:
        _write_baselines(results)
    found = verdicts(results, budget_required=not update, unchecked=unchecked)
    for destination in destinations:
        destination.show(check_layout.subject(found))
    if unsure := [f"{verdict.model}: {problem}" for verdict in found for problem in verdict.problems]:
        others = len(set(unsure)) - 1
        say(f"error: {unsure[0]}" + (f" (and {others} more)" if others else ""))
    raise typer.Exit(EXIT_STATUS[check_layout.overall(found)])


def _jobs(
    models: list[str], options: ModelOptions, given: BudgetOptions, config: Path | None
) -> "tuple[list[Job], list[Job]]":
    """From the command line if it sets a budget, else from the config. Second, those of the config that are left."""
    from energy_profiler.jobs.check.config import find_config, read_jobs
    from energy_profiler.report.limits import Accepted, Budget, parse_assignment

    if given != BudgetOptions() or options:
        if config or not models:
            raise ProfileError("options apply to a MODEL on the command line; name one, or put them in the config")
        accepted = tuple(Accepted(name, "--accept") for name in given.accept or ())
        budget = Budget(tuple(map(parse_assignment, given.limits or ())), given.fit, accepted)
        return _named_jobs(models, options, budget, given.baseline), []
    if not (path := config or find_config()):
        raise ProfileError("no budget is given; give a MODEL and --max energy=150uJ, or write a config with --init")
    jobs = read_jobs(path)
    listed = {os.path.realpath(job.spec.model) for job in jobs}
    for model in models:
        if os.path.realpath(model) not in listed:
            raise ProfileError(f"no budget is given for {model!r}; list it in {path}, or give --max energy=150uJ")
    wanted = set(map(os.path.realpath, models)) or listed
    return (
        [job for job in jobs if os.path.realpath(job.spec.model) in wanted],
        [job for job in jobs if os.path.realpath(job.spec.model) not in wanted],
    )


def _jobs_nearby() -> "list[Job]":
    """The project's own, whose files an output must spare even when the command line sets the budget."""
    from energy_profiler.jobs.check.config import find_config, read_jobs

    with suppress(ProfileError):
        return read_jobs(path) if (path := find_config()) else []
    return []


def _keep_off_baselines(outputs: list[str | Path | None], jobs: "list[Job]") -> None:
    owners = {os.path.realpath(job.baseline): job.name for job in jobs if job.baseline}
    for name in filter(None, outputs):
        if owner := owners.get(os.path.realpath(name)):
            raise ProfileError(f"the output {str(name)!r} is the baseline of {owner}; give the output another name")


def _named_jobs(models: list[str], options: ModelOptions, budget: Any, baseline: Path | None) -> "list[Job]":
    from energy_profiler.hardware import load_hardware
    from energy_profiler.jobs.check.config import Job
    from energy_profiler.jobs.check.paths import expand, plain

    spec = parse_spec(options)
    budgets = dict.fromkeys(spec.targets, budget)
    for target in budgets:
        load_hardware(target)
    names = dict.fromkeys(name for model in models for name in expand(model, Path()) or [model])
    is_named = list(names) == list(map(plain, models))[:1]
    return [
        Job(
            name,
            replace(spec, model=name, what_if=spec.changes, dtype=()),
            budgets,
            baseline,
            baseline_is_named=is_named,
        )
        for name in names
    ]


def _profile(jobs: "list[Job]") -> "list[tuple[Job, Profiled]]":
    from energy_profiler.jobs.check.run import profile_job

    with stdout_to_stderr():
        return [(job, profile_job(job)) for job in progress(jobs, "Checking")]


def _write_baselines(results: "list[tuple[Job, Profiled]]", only_new: bool = False) -> None:
    from energy_profiler.jobs.check.baselines import locked, with_reports
    from energy_profiler.jobs.check.run import fresh_baselines

    for path, reports in fresh_baselines(results).items():
        destination = Destination(str(path), "json", [], make_folder=True)
        with locked(path):
            if only_new and path.exists():
                say(f"kept {os.path.relpath(path)} as it was; check --update would renew it")
                continue
            destination.write(with_reports(path, reports))
        say(f"wrote {os.path.relpath(path)}")


def _initialise(models: list[str], options: ModelOptions, path: Path) -> None:
    import tomllib

    from energy_profiler.common.text_files import read_text, read_toml, with_line_ends_of
    from energy_profiler.common.toml_table import Table
    from energy_profiler.jobs.check import starter
    from energy_profiler.jobs.check.config import SECTION, read_jobs
    from energy_profiler.readers import is_library
    from energy_profiler.report.gate import weigh
    from energy_profiler.report.limits import Budget

    try:
        before = read_text(path) if path.exists() else ""
        if before and (SECTION in Table(read_toml(path)).table("tool") or path.name != "pyproject.toml"):
            raise ProfileError("it already holds a config; edit it, or give --config another name")
        tomllib.loads(f"{before}\n[tool.{SECTION}]")
    except tomllib.TOMLDecodeError:
        raise ProfileError(f"{path}: its inline tool table cannot be added to; give --config another name") from None
    except ProfileError as error:
        raise ProfileError(f"{path}: {error}") from None
    destination = Destination(str(path), "table", [])

    def from_config(spec: str) -> str:
        return spec if is_library(spec) else Path(os.path.relpath(spec, path.parent)).as_posix()

    if not (named := models or starter.find_models(Path())):
        raise ProfileError("found no model files here; name the models, as in: check --init net.py:Net")
    results = _profile(_named_jobs(named, options, Budget(), None))
    settings = {"hw": [from_config(name) if name.endswith(".toml") else name for name in parse_spec(options).targets]}
    settings |= {key: from_config(value) if key == "arch" else value for key, value in options.items() if key != "hw"}
    found = {from_config(job.name): reports for job, reports in results}
    root = None if models else from_config(".")
    text = starter.config_text(found, settings, root)
    destination.write(with_line_ends_of(path, before.rstrip("\n") + "\n\n" + text if before else text))
    say(f"wrote {path}")
    _write_baselines([(job, found.get(job.name, "")) for job in read_jobs(path)], only_new=True)
    if unsettled := [
        name for name, reports in found.items() if isinstance(reports, str) or any(weigh(r, Budget()) for r in reports)
    ]:
        say(f"settle the comments on {', '.join(unsettled)} in {path}, then run: energy-profile check --update")
