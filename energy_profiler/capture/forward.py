"""One recorded forward pass: on shapes alone if that is enough, else on real tensors."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import torch
from msgspec.structs import replace
from torch import Tensor, nn

from energy_profiler.capture import private, real, state
from energy_profiler.capture.borrow import borrowed, evaluation_mode
from energy_profiler.capture.infer import NeedsValues
from energy_profiler.capture.layers import Layers
from energy_profiler.capture.layout import dense, dtype_name, layout_of
from energy_profiler.capture.phantom import phantom
from energy_profiler.capture.recorder import Recorder
from energy_profiler.capture.shapes import Rejected
from energy_profiler.capture.structure import map_tensors, tensors_in
from energy_profiler.capture.tracker import Tracker
from energy_profiler.errors import ProfileError, first_line
from energy_profiler.graph import ACTIVATION, FLOATS, ROOT_LAYER, Graph, Value
from energy_profiler.inputs import Input, shape_text
from energy_profiler.lowering.builder import Builder, TooLarge, tensor
from energy_profiler.lowering.custom import Rules


class InputRejected(ProfileError):
    """The forward pass raised."""


def capture(
    module: nn.Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    rules: Rules,
    confirm_errors: bool = True,
) -> Graph:
    """Record ``module(*args, **kwargs)``, where an Input stands for a tensor of its shape.

    An error may come from the model disliking phantoms, or CPU activations beside weights on another device.
    So by default a run on real tensors confirms it, and then one on CPU copies of the weights.
    """
    try:
        return _capture_in_place(module, args, kwargs, rules, confirm_errors)
    except InputRejected as error:
        if not confirm_errors:
            raise
        modules = list(module.modules())
        held = {item for _, _, item in real.held_tensors(modules)}
        on_meta = any(item.is_meta for item in held)
        # On a GPU even a shape rule's verdict is in doubt, since autocast converts the weights alone.
        certain = all(item.is_cpu for item in held) or (on_meta and isinstance(error.__cause__, Rejected))
        if certain or sum(item.numel() * item.element_size() for item in held) > real.MAX_REAL_BYTES:
            raise
    with borrowed(modules), suppress(NeedsValues):  # blank weights cost nothing, and a wrong input fails again
        real.swap_tensors(modules, real.blank_copy)
        record(module, args, kwargs, rules, with_values=False)
    with borrowed(modules):
        real.swap_tensors(modules, real.cpu_copy)
        graph = _capture_in_place(module, args, kwargs, rules, confirm_errors)
    note = "The model does not run with its weights on the meta device, so it was given made-up ones."
    return replace(graph, assumptions=(*graph.assumptions, note)) if on_meta else graph


def _capture_in_place(
    module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], rules: Rules, confirm_errors: bool
) -> Graph:
    try:
        return record(module, args, kwargs, rules, with_values=False)
    except NeedsValues:
        doubt = None
    except InputRejected as error:
        if isinstance(error.__cause__, Rejected) or not confirm_errors:
            raise
        doubt = error
    try:
        return record(module, args, kwargs, rules, with_values=True)
    except TooLarge:
        if doubt:
            raise doubt from doubt.__cause__
        raise


def record(
    module: nn.Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    rules: Rules,
    with_values: bool,
    carried: frozenset[int] = frozenset(),
) -> Graph:
    """``carried`` are the ids of the model's tensors that are known to hold state between inferences."""
    builder = Builder()
    layers = Layers(module, builder)
    tracker = Tracker(builder, frozen=not hasattr(module, "training"), carried=carried)
    inputs: list[Value] = []

    def stand_in(given: Tensor | Input) -> Tensor:
        layout = dense(given.shape, getattr(torch, given.dtype or "")) if isinstance(given, Input) else layout_of(given)
        value = tensor(layout.shape, dtype_name(layout.dtype))
        inputs.append(value)
        if value.dtype in FLOATS and not with_values:
            return phantom(value, layout)
        real.check_size(value.elements * layout.dtype.itemsize)
        tracker.bind(copy := real.input_copy(given), value)
        return copy

    with borrowed(layers.modules) as snapshot, private.whole_operators():
        recorder = Recorder(builder, tracker, layers, snapshot, rules, with_values)
        positional, named = map_tensors((args, kwargs), stand_in)
        recorder.outside.makes_inputs = not inputs
        try:
            with layers.following(rules, tracker), recorder:
                evaluation_mode(layers.modules)
                output = module(*positional, **named)
        except (ProfileError, RecursionError):
            raise
        except (Exception, SystemExit) as error:  # the model's exit status would pass for ours
            if recorder.needed_values:  # TorchScript turns every exception into its own
                raise NeedsValues from error
            is_mute = str(error).rstrip().endswith("RuntimeError:")  # and drops their words
            cause = recorder.error if is_mute and recorder.error else error
            if isinstance(cause, ProfileError):
                raise cause from None
            raise InputRejected(_rejection(builder, layers.raiser(error), inputs, cause)) from cause
        if recorder.needed_values:
            raise NeedsValues
        returned = tensors_in(output)
        if with_values:
            recorder.outside.note_writes(map(tracker.track, returned))
        outputs = [tracker.track(item).value for item in returned]
        layers.count_parameters(tracker)
        if recorder.outside.has_seen_values:
            layers.hold_unread_parameters(tracker)
            made_up = any(isinstance(given, Input) or given.is_meta for given in tensors_in((args, kwargs)))
            builder.assume(_on_values(made_up, recorder.real.invented_weights))
        stateful = _carried_state(builder, tracker, snapshot)
    if not stateful <= carried:
        return record(module, args, kwargs, rules, with_values, carried | stateful)
    held = [value for value in tracker.found if value.role == ACTIVATION] if carried else []
    return builder.finish(inputs + held, outputs + held)


def _carried_state(builder: Builder, tracker: Tracker, snapshot: state.Snapshot) -> set[int]:
    """The model's tensors that looked like constants, but that the pass has filled or replaced with activations."""
    found: set[int] = set()
    written = [tracker.found[value] for value in builder.overwritten.keys() & tracker.found.keys()]
    found.update(id(held) for held in written if tracker.is_activation(held))
    if builder.worked_offline:
        for before, after in snapshot.replaced():
            if any(map(tracker.is_activation, tensors_in(after))):
                found.update(id(held) for held in tensors_in(before) if tracker.has_seen(held))
    return found & snapshot.plain_tensor_ids() if found else found


def _rejection(builder: Builder, layer: str, inputs: list[Value], error: BaseException) -> str:
    where = "the model" if layer == ROOT_LAYER else f"layer {layer!r} ({builder.layer_types[layer]})"
    given = " and ".join(shape_text(value.shape) for value in inputs[:4]) or "without tensors"
    if isinstance(error, SystemExit):
        status = first_line(error) if error.code else 0
        return f"{where} exits ({status}) on the input {given}; remove that call, or check --input"
    text = str(error).strip()
    if "OpaqueTensorImpl" in text:
        return f"{where} hides its work in MKL-DNN tensors; profile it as it was before optimize_for_inference"
    # TorchScript puts the cause last, after its own traceback.
    reason = text.rpartition("\n")[2] if "TorchScript" in text else first_line(error)
    if not isinstance(error, RuntimeError | ValueError) and str(error):
        reason = f"{type(error).__name__}: {reason}"
    return f"{where} rejects the input {given}: {reason}; give the shape and dtype that the model takes with --input"


def _on_values(made_up_input: bool, made_up_weights: bool) -> str:
    given = "one made-up input" if made_up_input else "the given input"
    weights = " and made-up weights" if made_up_weights else ""
    return f"The model looks at values as it runs, so its work may vary; this is the count for {given}{weights}."
