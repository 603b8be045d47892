"""The parts of a library model that people change: its first layer, its classifier and its auxiliary heads."""

from typing import Any

import torch
from msgspec.structs import replace
from torch import nn

from energy_profiler.capture.arguments import own_inputs
from energy_profiler.ir.graph import Shape
from energy_profiler.readers.opened import OpenedModule
from energy_profiler.readers.weights.keys import AUXILIARY, Shapes, under

_COLOURS = 3
_SIZE_ATTRIBUTES = (("out_features", "out_channels", "num_features"), ("in_features", "in_channels"))


def stem(module: nn.Module) -> str:
    """The name of the first weight, if it takes the three colours of an image."""
    name, weight = next(
        ((name, p) for name, p in module.named_parameters() if p.dim() > 3 and _is_weight(name)), ("", None)
    )
    return name if weight is not None and weight.shape[1] == _COLOURS else ""


def classifiers(module: nn.Module) -> list[str]:
    """The names of the layers whose size is the number of classes."""
    layers = dict(module.named_modules())
    if hasattr(module, "pretrained_cfg"):
        config: Any = module.pretrained_cfg
        named = config.get("classifier") or ()
        return [name for name in ([named] if isinstance(named, str) else named) if name in layers]
    weights = [(name, p) for name, p in module.named_parameters() if _is_weight(name) and not AUXILIARY.match(name)]
    last = max(place for place, (_, weight) in enumerate(weights) if weight.dim() > 1)
    # A normalisation may follow the last layer.
    return [name.removesuffix(".weight") for name, p in weights[last:] if len(p) == len(weights[last][1])]


def adapt(opened: OpenedModule, shapes: Shapes) -> tuple[OpenedModule, list[str]]:
    """Change the model's ends to those in ``shapes``, and say what changed."""
    module = opened.module
    changes = [_adapt_classifier(module, name, under(shapes, f"{name}.")) for name in classifiers(module)]
    _adapt_auxiliary_heads(module, shapes)
    name = stem(module)
    if name in shapes and _differs_only_along(1, module.get_parameter(name).shape, shapes[name][0]):
        channels = shapes[name][0][1]
        inputs = opened.inputs or own_inputs(module)
        _resize(module.get_submodule(name.removesuffix(".weight")), 1, channels)
        resized = tuple(replace(one, shape=(one.shape[0], channels, *one.shape[2:])) for one in inputs)
        opened = replace(opened, inputs=resized)
        changes.append(f"{channels} input channel{'s' * (channels != 1)}")
    return opened, list(dict.fromkeys(filter(None, changes)))


def _adapt_classifier(module: nn.Module, name: str, saved: Shapes) -> str | None:
    layer = module.get_submodule(name)
    weight = getattr(layer, "weight", None)
    if not saved and weight is not None:
        module.set_submodule(name, nn.Identity())
        return "no classifier"
    # A lone linear layer, also behind a dropout in a Sequential, which moves it to 1.weight.
    place = next(iter(saved), "").rpartition(".")[0]
    saved = under(saved, f"{place}.") if place.isdecimal() and _all_start_with(saved, f"{place}.") else saved
    if "weight" not in saved:
        return None
    shape = saved["weight"][0]
    if isinstance(layer, nn.Identity) and len(shape) == 2 and min(shape) > 0:
        layer = nn.Linear(shape[1], shape[0], device="meta")
    elif weight is not None and _differs_only_along(0, weight.shape, shape):
        _resize(layer, 0, shape[0])
    elif weight is None or weight.shape != shape:
        return None
    if "bias" not in saved:
        layer.register_parameter("bias", None)
    if place.isdecimal():
        wrapper = nn.Sequential()
        wrapper.add_module(place, layer)
        layer = wrapper
    module.set_submodule(name, layer)
    if weight is not None and len(weight) == shape[0]:
        return None
    return f"{shape[0]} class{'es' * (shape[0] != 1)}"


def _adapt_auxiliary_heads(module: nn.Module, shapes: Shapes) -> None:
    for name, head in list(module.named_children()):
        if AUXILIARY.match(f"{name}."):
            if saved := under(shapes, f"{name}."):
                for last in classifiers(head):
                    _adapt_classifier(head, last, under(saved, f"{last}."))
            else:
                setattr(module, name, None)


def _resize(layer: nn.Module, axis: int, size: int) -> None:
    for name, tensor in [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)]:
        if tensor.dim() > axis:
            shape = (*tensor.shape[:axis], size, *tensor.shape[axis + 1 :])
            resized = torch.empty(shape, dtype=tensor.dtype, device="meta")
            setattr(layer, name, nn.Parameter(resized) if isinstance(tensor, nn.Parameter) else resized)
    for attribute in _SIZE_ATTRIBUTES[axis]:
        if hasattr(layer, attribute):
            setattr(layer, attribute, size)


def _differs_only_along(axis: int, built: Shape, saved: Shape) -> bool:
    if len(built) != len(saved):
        return False
    return [place for place, size in enumerate(built) if size != saved[place]] == [axis] and saved[axis] > 0


def _all_start_with(shapes: Shapes, prefix: str) -> bool:
    return all(key.startswith(prefix) for key in shapes)


def _is_weight(name: str) -> bool:
    return name.endswith(".weight")
