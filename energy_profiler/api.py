"""Profile a model: open it, record it, deploy it, price it."""

import gc
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from msgspec.structs import replace

from energy_profiler.common.lock import ONE_AT_A_TIME
from energy_profiler.cost.price import price
from energy_profiler.errors import ProfileError
from energy_profiler.hardware import expand_targets, load_hardware
from energy_profiler.ir.traced import Traced
from energy_profiler.lowering.custom import Rules, UserRule
from energy_profiler.passes import deploy
from energy_profiler.passes.dtypes import network_dtypes
from energy_profiler.passes.what_if import apply, combined
from energy_profiler.readers import open_model
from energy_profiler.readers.declared import trace_graph
from energy_profiler.readers.opened import OpenedGraph, OpenedModule
from energy_profiler.report import Report

HardwareSpec = str | os.PathLike[str]


def profile(
    model: Any,
    inputs: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    hw: HardwareSpec = "45nm",
    *,
    what_if: Sequence[str] | str = (),
    dtype: str | None = None,
    arch: str | None = None,
    trust: bool = False,
    rules: Mapping[Any, UserRule] | None = None,
    verify: bool = False,
) -> Report:
    """What one inference of ``model`` costs on ``hw``. The model is left as it was.

    Args:
        model: An ``nn.Module``, a file, ``file.py:name``, or a name such as ``zoo:addlight``.
        inputs: A shape, a tensor, or a tuple of ``forward``'s arguments. By default, the model's own size.
        kwargs: Keyword arguments of ``forward``.
        hw: The id of a shipped hardware profile, or the path of a TOML file.
        what_if: ``adder``, ``separable`` or both: price the model as if it were built that way.
        dtype: Price it as if converted to ``float16`` or ``int8``.
        arch: The architecture of a file that holds only weights, or the Python file with a saved module's classes.
        trust: Allow a file that runs code when it is opened, such as TorchScript.
        rules: Your own counts for a module class or an operator, each a function from a Call to Work.
        verify: Also count with fvcore, which runs the model, and explain each layer's difference.

    Raises:
        ProfileError: With the cause and the remedy, if the model, input or profile cannot be used.
    """
    if hw == "all":
        raise ProfileError("profile gives one report; for every target, use profile_each(model, hw='all')")
    return profile_each(
        model, inputs, kwargs, [hw], what_if=what_if, dtype=dtype, arch=arch, trust=trust, rules=rules, verify=verify
    )[0]


def profile_each(
    model: Any,
    inputs: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    hw: Sequence[HardwareSpec] = ("45nm",),
    *,
    what_if: Sequence[str] | str = (),
    dtype: str | None = None,
    arch: str | None = None,
    trust: bool = False,
    rules: Mapping[Any, UserRule] | None = None,
    verify: bool = False,
) -> list[Report]:
    """Like ``profile``, with one report for each of several targets. The model is recorded once."""
    targets = [load_hardware(spec) for spec in expand_targets([hw] if isinstance(hw, str) else hw)]
    changes = combined(what_if, dtype)
    if changes and verify:
        raise ProfileError("fvcore cannot count a what-if; leave out --verify")
    name, opened = _open(model, arch, trust)
    if isinstance(opened, OpenedGraph) and (kwargs or rules or verify):
        raise ProfileError(f"{name!r} is a graph, not a PyTorch module; leave out --verify, kwargs and rules")
    with _without_garbage_collection():
        recorded = _record(name, opened, inputs, kwargs, rules)
        deployed = apply(_deployed(recorded, opened), changes)
        reports = [price(deployed, target) for target in targets]
    if not verify or isinstance(opened, OpenedGraph):
        return reports

    from energy_profiler.verify import recount

    verification = recount(opened.module, inputs, kwargs, recorded, deployed.graph)
    return [replace(report, verification=verification) for report in reports]


def trace(model: Any, inputs: Any = None, *, arch: str | None = None, trust: bool = False) -> Traced:
    """The model as it would be deployed, to be priced any number of times."""
    name, opened = _open(model, arch, trust)
    with _without_garbage_collection():
        return _deployed(_record(name, opened, inputs), opened)


def profile_variants(
    model: Any,
    variants: Sequence[tuple[str, ...]],
    inputs: Any,
    hw: Sequence[HardwareSpec],
    arch: str | None,
    trust: bool,
) -> list[Report]:
    """A report for each what-if of the model on each target, from one recording."""
    targets, traced = list(map(load_hardware, hw)), trace(model, inputs, arch=arch, trust=trust)
    return [price(changed, target) for changed in map(partial(apply, traced), variants) for target in targets]


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """With torch loaded, one full collection takes longer than profiling a large model, and frees nothing."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _open(model: Any, arch: str | None, trust: bool) -> tuple[str, OpenedModule | OpenedGraph]:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model), open_model(model, arch=arch, trust=trust)
    if arch:
        raise ProfileError("a live module is its own architecture; leave out arch")
    return type(model).__name__, OpenedModule(model)


def _deployed(recorded: Traced, opened: OpenedModule | OpenedGraph) -> Traced:
    traced = recorded.after(deploy)
    is_deployable = isinstance(opened, OpenedGraph) and opened.is_deployable
    return replace(traced, file_dtypes=network_dtypes(traced.graph)) if is_deployable else traced


def _record(
    name: str,
    opened: OpenedModule | OpenedGraph,
    inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    rules: Mapping[Any, UserRule] | None = None,
) -> Traced:
    try:
        if isinstance(opened, OpenedGraph):
            traced = trace_graph(name, opened, inputs)
        else:
            from energy_profiler.capture.live import trace_module

            with ONE_AT_A_TIME:  # also between passes, when another thread may have borrowed the same model
                traced = trace_module(opened.module, inputs, kwargs, opened.inputs, Rules(rules))
    except RecursionError:
        raise ProfileError(
            f"{name!r} nests its layers, calls or inputs deeper than Python's recursion limit; "
            "look for a layer that calls itself, or raise the limit with sys.setrecursionlimit"
        ) from None
    if isinstance(opened, OpenedModule):
        graph = replace(
            traced.graph,
            assumptions=opened.assumptions + traced.graph.assumptions,
            doubts=opened.doubts + (opened.input_doubts if inputs is None else ()) + traced.graph.doubts,
        )
        guessed = (*traced.guessed, "architecture") if opened.recognised else traced.guessed
        traced = replace(
            traced, graph=graph, architecture=opened.architecture, guessed_arch=opened.guessed_arch, guessed=guessed
        )
    if any(given.source == "assumed" for given in traced.inputs):
        traced = replace(traced, guessed=("input", *traced.guessed))
    return replace(traced, name=name)
