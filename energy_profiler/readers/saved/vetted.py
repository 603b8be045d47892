"""The classes and functions that a saved module may be made of."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn
from torch.nn.utils import prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from energy_profiler.readers.building import import_extra

# Where layer classes may come from. Their forward passes only compute.
_LAYER_HOMES = (
    "torch.nn.modules.",
    "torch.ao.nn.intrinsic.modules.",
    "torch.ao.nn.intrinsic.quantized.modules.",
    "torch.ao.nn.intrinsic.quantized.dynamic.modules.",
    "torch.ao.nn.quantized.modules.",
    "torch.ao.nn.quantized.dynamic.modules.linear.",
    "torch.ao.quantization.stubs.",
    "torchvision.models.",
    "torchvision.ops.",
    "torchvision.transforms.transforms.",
    "timm.layers.",
    "timm.models.",
    "ultralytics.nn.modules.",
    "ultralytics.nn.tasks.",
    "energy_profiler.nn.",
    "energy_profiler.zoo.",
)
# Objects beside the layers, which hold settings or do arithmetic.
_HELPERS = frozenset(
    {
        "timm.models._features.FeatureInfo",
        "torchvision.models.detection._utils.BalancedPositiveNegativeSampler",
        "torchvision.models.detection._utils.BoxCoder",
        "torchvision.models.detection._utils.BoxLinearCoder",
        "torchvision.models.detection._utils.Matcher",
        "torchvision.models.detection._utils.SSDMatcher",
        "torchvision.ops.poolers.LevelMapper",
    }
)
# What a whole model keeps for training and preprocessing, by its home. No forward pass reads these.
_UNUSED = {"ultralytics.nn.tasks": ("args", "criterion", "transforms", "pt_path")}
_NAMESPACES = {"argparse.Namespace": Namespace, "types.SimpleNamespace": SimpleNamespace}
_ENUMS = frozenset({"timm.layers.format.Format", "torchvision.transforms.functional.InterpolationMode"})
_HOOKS = (
    WeightNorm,
    SpectralNorm,
    prune.CustomFromMask,
    prune.Identity,
    prune.L1Unstructured,
    prune.LnStructured,
    prune.PruningContainer,
    prune.RandomStructured,
    prune.RandomUnstructured,
)
_ACTIVATIONS = (
    "celu elu gelu glu hardsigmoid hardswish hardtanh leaky_relu log_softmax logsigmoid mish relu relu6 "
    "selu sigmoid silu softmax softplus softsign tanh"
)
_FUNCTION_HOMES = ("timm.layers.activations.",)
_FUNCTIONS = frozenset({"torchvision.models.optical_flow.raft._pass_through_h", "torchvision.ops.boxes.box_iou"})

HOOK_CLASSES = {f"{hook.__module__}.{hook.__name__}": hook for hook in _HOOKS}
# Each is listed under every name that pickle may give it.
_TORCH_FUNCTIONS = {
    f"{function.__module__}.{function.__name__}": function
    for name in _ACTIVATIONS.split()
    for function in (getattr(nn.functional, name), getattr(torch, name, None))
    if function
}


def layer_class(name: str) -> type[nn.Module] | None:
    found = _look_up(name) if name.startswith(_LAYER_HOMES) else None
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        return None
    # A vetted package can import or subclass what is not vetted, such as fx.GraphModule.
    layers = [base for base in found.__mro__ if issubclass(base, nn.Module)]
    return found if all(f"{base.__module__}.".startswith(_LAYER_HOMES) for base in layers) else None


def unused_attributes(cls: type) -> set[str]:
    return {name for base in cls.__mro__ for name in _UNUSED.get(base.__module__, ())}


def helper_class(name: str) -> Any:
    return _look_up(name) if name in _HELPERS else HOOK_CLASSES.get(name) or _NAMESPACES.get(name)


def enum_class(name: str) -> Any:
    return _look_up(name) if name in _ENUMS else None


def function(name: str) -> Callable[..., Any] | None:
    """A function of tensors, which is harmless wherever a file plants it."""
    if name not in _FUNCTIONS and not name.startswith(_FUNCTION_HOMES):
        return _TORCH_FUNCTIONS.get(name)
    found = _look_up(name)
    defined_there = getattr(found, "__module__", None) == name.rpartition(".")[0]
    return found if defined_there and not isinstance(found, type) else None


def _look_up(name: str) -> Any:
    """Only a package's root is ever imported: a module that it does not load itself stays unloaded."""
    package = name.partition(".")[0]
    if package == "energy_profiler":
        import_module("energy_profiler.zoo")
    elif package == "ultralytics":
        _import_ultralytics()
    elif package != "torch":
        import_extra(package)
    module, _, attribute = name.rpartition(".")
    return vars(sys.modules[module]).get(attribute) if module in sys.modules else None


def _import_ultralytics() -> None:
    """Left to itself, its import looks up hosts, sets environment variables and may print among the report."""
    if "ultralytics.nn.tasks" not in sys.modules and find_spec("ultralytics"):
        from unittest.mock import patch

        with patch.dict(os.environ, YOLO_OFFLINE="true"), redirect_stdout(sys.stderr):
            import_extra("ultralytics.nn.tasks")
