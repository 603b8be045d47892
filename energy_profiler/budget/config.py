"""Reads ``[tool.energy-profile]`` into one job for each model."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from energy_profiler.budget.limits import Budget, Limit, metric_name, parse_limit
from energy_profiler.errors import ProfileError
from energy_profiler.hardware import expand_targets, read_toml
from energy_profiler.hardware.table import FLAG, TEXT, TEXTS, Kind, Table
from energy_profiler.inputs import Input, parse_input
from energy_profiler.passes.what_if import combined
from energy_profiler.readers import beside, is_library

SCHEMA = 1
SECTION = "energy-profile"

_BUDGET_KEYS = ("max", "fit", "accept")
_MODEL_KEYS = (*_BUDGET_KEYS, "hw", "input", "arch", "trust", "what_if", "dtype", "baseline", "on")
_TOP_KEYS = ("schema", "models", "baselines", *_MODEL_KEYS)
_PATH_KEYS = ("path", "exclude", "baselines", "baseline", "arch", "hw")
_ONE_OR_MORE = Kind(TEXT.type | TEXTS.type, "text in quotes, or a list of such")
_LIMITS = Kind(
    str | float | int | list[str | float | int], 'a limit such as "150 uJ" or "+5%", a list of them, or "none"'
)
_ENTRIES = Kind(list[str | dict[str, Any]], "a list of paths, or of [[models]] tables")


class Job(Struct, frozen=True):
    """One model, and its budget on each target."""

    name: str  # as it appears in results and baselines
    model: str
    budgets: dict[str, Budget]  # by hardware id or path
    inputs: tuple[Input, ...] = ()
    arch: str | None = None
    trust: bool = False
    baseline: Path | None = None
    changes: tuple[str, ...] = ()  # what-ifs, such as the dtype that it is deployed in
    problem: str | None = None  # why there is no model to check


def find_config() -> Path | None:
    """The nearest pyproject.toml, here or above."""
    return next(
        (path for folder in (Path.cwd(), *Path.cwd().parents) if (path := folder / "pyproject.toml").is_file()), None
    )


def read_jobs(path: Path) -> list[Job]:
    try:
        return _jobs(_section(read_toml(path), path), path.parent)
    except ProfileError as error:
        raise ProfileError(f"{path}: {error}") from None


def _section(document: dict[str, Any], path: Path) -> Table:
    """A file of its own may leave the heading out."""
    tools = Table(document).table("tool")
    for key in tools.entries:
        if key != SECTION and re.fullmatch(r"energy[-_ ]?profiler?", key, re.IGNORECASE):
            raise ProfileError(f"[tool.{key}] would be ignored; spell it [tool.{SECTION}]")
    if SECTION in tools:
        for key in document:
            if key in (*_TOP_KEYS, SECTION):
                raise ProfileError(f"{key} is outside [tool.{SECTION}] and would be ignored; move it inside")
        return tools.table(SECTION)
    if path.name == "pyproject.toml":
        raise ProfileError(f"it has no [tool.{SECTION}]; write one with check --init, or give a MODEL and --max")
    return Table(document)


def _jobs(config: Table, folder: Path) -> list[Job]:
    config.check_schema(SCHEMA)
    config.allow(_TOP_KEYS)
    _check_values(config)
    layers: dict[str, list[Table]] = {}
    unmatched = []
    for position, written in enumerate(config.get("models", _ENTRIES), 1):
        entry = Table(
            {"path": written} if isinstance(written, str) else written, f"{config.key('models')}[{position}]."
        )
        entry.allow(("path", "exclude", *_MODEL_KEYS))
        _check_values(entry)
        excluded = {name for pattern in _texts(entry, "exclude") for name in expand(pattern, folder)}
        if not entry.get("path", _ONE_OR_MORE):
            raise ProfileError(f"{entry.key('path')} is empty; give a path or glob, or remove the entry")
        for pattern in _texts(entry, "path"):
            names = [name for name in expand(pattern, folder) if name not in excluded]
            if not names:
                unmatched.append(
                    Job(pattern, pattern, {}, problem="it matches no model; correct the path or remove it")
                )
            for name in names:
                layers.setdefault(name, [config]).append(entry)
    if not layers and not unmatched:
        raise ProfileError(f"{config.key('models')} is empty; list the models by path or glob")
    baselines = folder / config.text("baselines") if "baselines" in config else None
    jobs = [_job(name, tables, folder, baselines) for name, tables in layers.items()]
    _check_targets_are_used(jobs, layers)
    return jobs + unmatched


def _check_targets_are_used(jobs: Sequence[Job], layers: dict[str, list[Table]]) -> None:
    """Each ``on.TARGET`` must reach one of the models that its own table covers."""
    used = {
        (id(table), Path(target).stem.lower()) for job in jobs for table in layers[job.name] for target in job.budgets
    }
    for table in {id(table): table for tables in layers.values() for table in tables}.values():
        on = table.table("on")
        for target in on.entries:
            if (id(table), target.lower()) not in used:
                raise ProfileError(f"{on.key(target)} is for a target that no hw names for those models; add it to hw")


def expand(pattern: str, folder: Path) -> list[str]:
    """The models that a path or glob names, relative to ``folder`` and with forward slashes."""
    if is_library(pattern):
        return [pattern]
    file, colon, name = pattern.rpartition(":") if re.search(r"\.py:\w+$", pattern) else (pattern, "", "")
    found = [file] if (folder / file).exists() else glob.glob(file, root_dir=folder, recursive=True)  # noqa: PTH207
    return sorted(Path(os.path.normpath(path)).as_posix() + colon + name for path in found)


def _check_values(table: Table) -> None:
    """Even what a later entry overrides must make sense."""
    for key in _PATH_KEYS:
        if any("\0" in text for text in _texts(table, key)):
            raise ProfileError(f"{table.key(key)} holds a NUL character; write the path with forward slashes")
    _budget([table])
    for target in table.table("on").entries:
        _budget([table.table("on").table(target, _BUDGET_KEYS)])


def _texts(table: Table, key: str) -> list[str]:
    given = table.get(key, _ONE_OR_MORE, [])
    return [given] if isinstance(given, str) else list(given)


def _job(name: str, tables: Sequence[Table], folder: Path, baselines: Path | None) -> Job:
    """``tables`` are the defaults and then each entry that names the model. The last word wins."""

    def last(key: str) -> Table:
        return next((table for table in reversed(tables) if key in table), tables[0])

    def for_target(target: str) -> Iterator[Table]:
        for table in tables:
            yield table
            on = table.table("on")
            yield from (on.table(key) for key in on.entries if key.lower() == Path(target).stem.lower())

    targets = expand_targets(_texts(last("hw"), "hw") or ["45nm"])
    baseline = baselines and baselines / (re.sub(r"[/\\:]", "--", name).lstrip(".") + ".json")
    return Job(
        name,
        beside(folder, name),
        {str(folder / t) if t.lower().endswith(".toml") else t: _budget(list(for_target(t))) for t in targets},
        tuple(map(parse_input, _texts(last("input"), "input"))),
        beside(folder, last("arch").text("arch")) if "arch" in last("arch") else None,
        last("trust").get("trust", FLAG, False),
        folder / last("baseline").text("baseline") if "baseline" in last("baseline") else baseline,
        combined(_texts(last("what_if"), "what_if"), _texts(last("dtype"), "dtype")),
    )


def _budget(tables: Sequence[Table]) -> Budget:
    limits: dict[str, list[Limit]] = {}
    must_fit, accepted = False, []
    for table in tables:
        must_fit = table.get("fit", FLAG, must_fit)
        accepted += _texts(table, "accept")
        maxima = table.table("max")
        for key in maxima.entries:
            given = maxima.get(key, _LIMITS)
            try:
                texts = [] if given == "none" else given if isinstance(given, list) else [given]
                limits[metric_name(key)] = [parse_limit(key, text) for text in texts]
            except ProfileError as error:
                raise ProfileError(f"{maxima.key(key)}: {error}") from None
    return Budget(tuple(limit for each in limits.values() for limit in each), must_fit, tuple(accepted))
