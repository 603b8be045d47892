"""The commands. Each docstring is that command's help; ``\\b`` keeps a paragraph's line breaks."""

import dataclasses
import re
from itertools import product
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from energy_profiler.api import profile_each, profile_variants
from energy_profiler.cli.decisions import DecisionOptions
from energy_profiler.cli.destination import Destination
from energy_profiler.cli.options import ModelOptions, OutputOptions, RowOptions, Verify
from energy_profiler.cli.streams import say, stdout_to_stderr
from energy_profiler.errors import ProfileError
from energy_profiler.passes.what_if import variants
from energy_profiler.render import cautions, render
from energy_profiler.render.text import printable
from energy_profiler.render.views.headline import inputs_text
from energy_profiler.report import Report
from energy_profiler.report.stored import is_saved_report, load_reports

Variants = list[tuple[str, ...]]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"energy-profiler {version('energy-profiler')}")
        raise typer.Exit


def profile(
    context: typer.Context,
    model: Annotated[str, typer.Argument(metavar="MODEL", hidden=True)],
    options: ModelOptions,
    output: OutputOptions,
    rows: RowOptions,
    decisions: DecisionOptions,
    verify: Verify = False,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """What one inference of a neural network costs on a small device: operations, energy, latency
    and memory, layer by layer.

    MODEL is a file (PyTorch, safetensors, .pt2, ONNX, TFLite), a Hugging Face folder, file.py:name,
    zoo:NAME, torchvision:NAME, timm:NAME or hf:ORG/NAME.

    \b
    Examples:
      energy-profile zoo:addlight
      energy-profile model.pt --input 1x3x112x112 --hw cc1010
      energy-profile net.py:Net --input 1x1x28x28 -o report.json
      energy-profile weights.pth --arch timm:resnet18
      energy-profile kws.tflite --hw all --battery 2000mAh@3.7V --rate 6/min --sleep 10uW
      energy-profile torchvision:resnet50 --top 10
      energy-profile compare zoo:cnnlight zoo:addlight --hw 45nm --hw cc1010
    """
    if context.args:
        raise ProfileError(
            f"expected one MODEL but got {', '.join(map(repr, [model, *context.args]))}; "
            "for several, start with: energy-profile compare"
        )
    _report([model], _saved([model]), [options.changes], options, output, rows, decisions, verify)


def compare(
    models: Annotated[list[str], typer.Argument(metavar="MODEL", hidden=True)],
    options: ModelOptions,
    output: OutputOptions,
    rows: RowOptions,
    decisions: DecisionOptions,
    verify: Verify = False,
) -> None:
    """Set models side by side, with the saving against the first.

    A MODEL may be a glob. It may be a saved JSON report; the layers that changed most are then shown.
    Otherwise, layers are listed when --depth or --top asks for them.

    \b
    Examples:
      energy-profile compare zoo:cnnlight zoo:addlight --hw 45nm --hw cc1010
      energy-profile compare model.pt --what-if adder --dtype int8
      energy-profile compare main.json new.pt
      energy-profile compare old.pt new.pt --input 1x3x96x96 -o table.tex
    """
    shown = variants(options.what_if or (), options.dtype or ())
    if any(re.search(r"[*?]", model) for model in models):
        from energy_profiler.jobs.sweep.candidates import matches

        models = [name for model in models for name in matches(model, Path())]
    saved = _saved(models)
    if len(models) * len(shown) < 2 and not any(map(_holds_several, saved.values())):
        raise ProfileError("compare needs two models or a --what-if, as in: energy-profile compare old.pt new.pt")
    _report(models, saved, shown, options, output, rows, decisions, verify)


def hardware(
    output: OutputOptions,
    target: Annotated[str | None, typer.Argument(metavar="ID|FILE.toml", hidden=True)] = None,
) -> None:
    """List the hardware profiles, or show one's numbers and sources.

    \b
    Examples:
      energy-profile hardware
      energy-profile hardware cc1010
      energy-profile hardware my-board.toml
    """
    from energy_profiler.hardware import load_hardware, shipped_ids
    from energy_profiler.render.views import hardware_layout

    destination = Destination(output.file, output.format, [target] if target else [])
    if target is None:
        subject = hardware_layout.listing([load_hardware(shipped) for shipped in shipped_ids()])
    else:
        subject = hardware_layout.details(load_hardware(target))
    destination.show(subject)


def _report(
    models: list[str],
    saved: dict[str, list[Report]],
    shown: Variants,
    options: ModelOptions,
    output: OutputOptions,
    rows: RowOptions,
    decisions: DecisionOptions,
    verify: bool,
) -> None:
    destination = Destination(output.file, output.format, [*models, *options.targets])
    if saved:
        if any(shown) or verify:
            raise ProfileError("a saved report cannot be changed or recounted; give the model itself")
        options = _like(next(iter(saved.values())), options)
    reports = [
        report
        for model in models
        for report in (
            _select(model, saved[model], options) if model in saved else _profile(model, shown, options, verify)
        )
    ]
    reports = decisions.answer(reports)
    compare = len(reports) > len(options.targets)
    screen = destination.screen()
    destination.write(
        render(
            reports,
            destination.format,
            compare=compare,
            changes=bool(saved),
            depth=rows.depth,
            top=rows.top,
            screen=screen,
        )
    )
    if destination.format == "csv":
        for line in cautions(reports):
            say(f"warning: {line}")


def _saved(models: list[str]) -> dict[str, list[Report]]:
    return {model: load_reports(model) for model in models if is_saved_report(model)}


def _holds_several(saved: list[Report]) -> bool:
    targets = [report.hardware for report in saved]
    return len(set(targets)) < len(targets)


def _like(saved: list[Report], options: ModelOptions) -> ModelOptions:
    """A model beside a saved report is profiled on its targets, unless the user says otherwise."""
    return dataclasses.replace(options, hw=options.hw or [report.hardware for report in saved])


def _select(name: str, saved: list[Report], options: ModelOptions) -> list[Report]:
    """A file from ``compare`` or ``sweep`` may hold a model with several what-ifs and inputs."""
    subjects: dict[object, dict[str, Report]] = {}
    for each in saved:
        subjects.setdefault((each.model, each.what_if, inputs_text(each)), {})[each.hardware.lower()] = each
    one_model = len({report.model for report in saved}) == 1
    selected = []
    for by_target, target in product(subjects.values(), options.targets):
        report = by_target.get(target.lower()) or by_target.get(Path(target).stem.lower())
        if report is None:
            held = ", ".join(dict.fromkeys(report.hardware for report in saved))
            raise ProfileError(f"{name!r} has no report on {target}; give --hw one that it has: {held}")
        selected.append(replace(report, model=printable(name if one_model else f"{name}: {report.model}")))
    return selected


def _profile(model: str, shown: Variants, options: ModelOptions, verify: bool) -> list[Report]:
    keywords = options.keywords()
    with stdout_to_stderr():
        if verify:
            reports = profile_each(model, what_if=shown[-1], verify=True, **keywords)
        else:
            reports = profile_variants(model, shown, **keywords)
    ids = [report.hardware for report in reports[: len(options.targets)]]
    # An edited copy of a profile keeps its id, and a file's name need not be valid Unicode.
    return [
        replace(
            report,
            model=printable(report.model),
            hardware=printable(target if ids.count(report.hardware) > 1 else report.hardware),
        )
        for report, target in zip(reports, options.targets * len(shown), strict=True)
    ]
