"""Whole networks that fit 32 KiB of flash and 2 KiB of RAM, and any list of layers as a PyTorch module."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

from layers import Conv, Elementwise, Layer, Pool, Shape
from torch import Tensor, nn

from energy_profiler.nn import Adder2d, AdderLinear

Step = Callable[[Shape], Layer]


def conv(
    channels: int, kernel: int = 1, stride: int = 1, groups: int = 1, same: bool = True, relu: bool = True
) -> Step:
    return lambda shape: Conv(shape, channels, kernel, stride, kernel // 2 * same, groups, relu=relu)


def depthwise(kernel: int, stride: int = 1) -> Step:
    return lambda shape: conv(shape[2], kernel, stride, shape[2])(shape)


def linear(features: int, relu: bool = False) -> Step:
    return lambda shape: Conv((1, 1, prod(shape)), features, relu=relu)


def pool(kind: str, kernel: int = 0, stride: int = 2) -> Step:
    """Global without a ``kernel``."""
    return lambda shape: Pool(shape, kind, kernel or shape[0], stride)


def each(kind: str, skip: int = 0, relu: bool = False) -> Step:
    return lambda shape: Elementwise(shape, kind, skip, relu)


def chain(shape: Shape, *steps: Step) -> list[Layer]:
    layers = []
    for step in steps:
        layers.append(step(layers[-1].output if layers else shape))
    return layers


def twin(network: list[Layer]) -> list[Layer]:
    """With adder layers everywhere, the first and the last too."""
    return [replace(layer, adder=True) if isinstance(layer, Conv) else layer for layer in network]


_GLOBAL, _MAX = pool("average"), pool("max", 2)
_RESIDUAL = conv(8, 3), conv(8, 3, relu=False), each("add", 2, relu=True)
_INVERTED = conv(24), depthwise(3), conv(8, relu=False), each("add", 3)
NETWORKS = {
    "Perceptron": chain((1, 1, 196), linear(64, True), linear(32, True), linear(10)),
    "Tiny perceptron": chain((1, 1, 6), linear(8, True), linear(3)),
    "Autoencoder": chain((1, 1, 128), linear(48, True), linear(8, True), linear(48, True), linear(128)),
    "LeNet": chain((20, 20, 1), conv(4, 5, same=False), _MAX, conv(12, 5, same=False), _MAX, linear(10)),
    "VGG": chain((12, 12, 3), conv(6, 3), conv(6, 3), _MAX, conv(16, 3), conv(16, 3), _MAX, linear(10)),
    "Strided": chain((24, 24, 1), conv(8, 3, 2), conv(16, 3, 2), conv(32, 3, 2), _GLOBAL, linear(4)),
    "ResNet": chain((8, 8, 3), conv(8, 3), *_RESIDUAL, *_RESIDUAL, _GLOBAL, linear(10)),
    "DS-CNN": chain((16, 10, 1), conv(16, 5, 2), *[depthwise(3), conv(16)] * 2, pool("average", 2), linear(12)),
    "MobileNetV2": chain((12, 12, 3), conv(8, 3, 2), *_INVERTED, depthwise(5, 2), conv(64), _GLOBAL, linear(6)),
    "Grouped": chain(
        (8, 8, 8), conv(16, 3, groups=4), conv(12, groups=2), pool("max", 3), conv(24, 3, groups=3), linear(5)
    ),
    "Pre-activation": chain(
        (10, 10, 4),
        each("normalise", relu=True),
        conv(8, 3, relu=False),
        _MAX,
        each("relu"),
        conv(8),
        pool("max"),
        linear(2),
    ),
}


class Module(nn.Module):
    """As a user would write it, with batch normalisation after each convolution."""

    def __init__(self, network: list[Layer]) -> None:
        super().__init__()
        height, width, channels = network[0].shape
        self.input_shape, self.network = (1, channels, height, width), network
        self.steps = nn.ModuleList(nn.Sequential(*_modules(layer)) for layer in network)
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        seen = [x]
        for layer, step in zip(self.network, self.steps, strict=True):
            is_add = isinstance(layer, Elementwise) and layer.kind == "add"
            seen.append(step(seen[-1] + seen[-1 - layer.skip] if is_add else seen[-1]))
        return seen[-1]


def _modules(layer: Layer) -> list[nn.Module]:
    inputs = layer.shape[2]
    if isinstance(layer, Pool):
        if layer.kind == "average" and layer.shape[:2] == (layer.kernel,) * 2:
            return [nn.AdaptiveAvgPool2d(1)]
        return [(nn.MaxPool2d if layer.kind == "max" else nn.AvgPool2d)(layer.kernel, layer.stride)]
    if isinstance(layer, Elementwise):
        modules = {"add": [], "relu": [nn.ReLU()], "normalise": [nn.BatchNorm2d(inputs)]}[layer.kind]
    elif layer.shape[:2] == (1, 1) and layer.kernel == layer.groups == 1:
        product = (AdderLinear if layer.adder else nn.Linear)(inputs, layer.channels)
        modules = [nn.Flatten(), product, nn.BatchNorm1d(layer.channels)]
    else:
        window = {"stride": layer.stride, "padding": layer.padding, "groups": layer.groups, "bias": False}
        product = (Adder2d if layer.adder else nn.Conv2d)(inputs, layer.channels, layer.kernel, **window)
        modules = [product, nn.BatchNorm2d(layer.channels)]
    return modules + [nn.ReLU()] * layer.relu
