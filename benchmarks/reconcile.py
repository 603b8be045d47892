"""Prints the table in docs/exactness.md: our counts beside fvcore's, thop's, torchinfo's and PyTorch's.

    python benchmarks/reconcile.py

Each other tool's figure is predicted from ours by its own conventions, which are applied here to the
shapes of a plain forward pass. The script fails if a prediction is off by even one.
"""

import copy
import sys
import warnings
from collections import Counter
from math import prod

import thop
import torch
import torchinfo
import torchvision
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import energy_profiler as ep
from energy_profiler.nn import Adder2d, AdderLinear
from energy_profiler.zoo import addlight, cnnlight

MODELS = {
    "ResNet-18": (torchvision.models.resnet18, (1, 3, 224, 224)),
    "CNNLight": (cnnlight, (1, 3, 112, 112)),
    "ADDLight": (addlight, (1, 3, 112, 112)),
    "Encoder layer": (lambda: nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True), (1, 64, 256)),
    "LSTM": (lambda: nn.LSTM(40, 128), (100, 1, 40)),
}


def calls(model, x):
    """Each module that ran, with the shapes of its first input and output."""
    found = []

    def note(module, args, output):
        found.append((module, args[0].shape, (output[0] if isinstance(output, tuple) else output).shape))

    with nn.modules.module.register_module_forward_hook(note):
        model(x)
    return found


def attention_products(shape):
    """Queries by keys, and weights by values."""
    batch, tokens, width = shape
    return 2 * batch * tokens * tokens * width


def lstm_products(lstm, shape):
    return prod(shape[:2]) * 4 * lstm.hidden_size * (lstm.input_size + lstm.hidden_size)


def skipped_adder(layer, result):
    return {"adder terms": -prod(result) * layer.weight[0].numel()}


def thop_steps(layer, given, result):
    match layer:
        case nn.BatchNorm1d() | nn.BatchNorm2d():
            return {"batch norm": 4 * prod(given)}
        case nn.LayerNorm():
            return {"layer norm": 4 * prod(given)}
        case nn.AdaptiveAvgPool2d():
            return {"pooling": prod(given) + prod(result)}
        case nn.AvgPool2d():
            return {"pooling": prod(result)}
        case nn.MultiheadAttention():
            return {"attention": -attention_products(given), "its projections": -4 * prod(given) * layer.embed_dim}
        case nn.LSTM():
            return {"gate arithmetic": 16 * prod(result)}
        case Adder2d() | AdderLinear():
            return skipped_adder(layer, result)
    return {}


def torchinfo_steps(layer, given, result):
    """It counts each parameter once a sample; in a class named Conv, once a position; in an RNN, once a step."""
    bias = 0 if getattr(layer, "bias", None) is None else 1
    match layer:
        case nn.Conv2d():
            return {"biases": bias * prod(result)}
        case nn.Linear():
            later_rows = prod(result[:-1]) - result[0]
            return {
                "biases": bias * result[0] * result[-1],
                "tokens after the first": -later_rows * layer.weight.numel(),
            }
        case nn.BatchNorm1d() | nn.BatchNorm2d() | nn.LayerNorm():
            return {"norm parameters": 2 * result[0] * layer.weight.numel()}
        case nn.MultiheadAttention():
            return {"attention": -attention_products(given), "its projections": -4 * prod(given) * layer.embed_dim}
        case nn.LSTM():
            return {"biases": 8 * prod(result)}
        case Adder2d() | AdderLinear():
            weights = sum(parameter.numel() for parameter in layer.parameters())
            return skipped_adder(layer, result) | {"adder parameters": result[0] * weights}
    return {}


def pytorch_steps(layer, given, result):
    """It has no formula for the CPU's fused attention and LSTM kernels."""
    match layer:
        case nn.MultiheadAttention():
            return {"attention": -attention_products(given)}
        case nn.LSTM():
            return {"LSTM": -lstm_products(layer, given)}
        case Adder2d() | AdderLinear():
            return skipped_adder(layer, result)
    return {}


def pytorch_count(model, x):
    with FlopCounterMode(display=False) as mode:
        model(x)
    return mode.get_total_flops() // 2


PEERS = {
    # thop leaves its buffers in the model, and drops the count of the outermost module.
    "thop": (lambda model, x: thop.profile(nn.Sequential(copy.deepcopy(model)), (x,), verbose=False)[0], thop_steps),
    "torchinfo": (lambda model, x: torchinfo.summary(model, input_data=x, verbose=0).total_mult_adds, torchinfo_steps),
    "PyTorch ÷ 2": (pytorch_count, pytorch_steps),
}


def reconcile(model, x):
    """Our count, and each tool's with the steps that should lead to it."""
    verification = ep.profile(model, x, verify=True).verification
    steps = Counter()
    for reason in (reason for layer in verification.layers for reason in layer.reasons):
        if reason.operators:
            steps[", ".join(f"`{name}`" for name in reason.operators)] += reason.difference
    tools, ran = {"fvcore": (verification.fvcore, steps)}, calls(model, x)
    for tool, (count, steps_of) in PEERS.items():
        steps = Counter()
        for call in ran:
            steps.update(steps_of(*call))
        tools[tool] = (int(count(model, x)), steps)
    return verification.ours, tools


def main():
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    torch.backends.mha.set_fastpath_enabled(False)
    print("| Model | Tool | Count | From ours |\n|---|---|--:|---|")
    balanced = True
    for name, (build, shape) in MODELS.items():
        ours, tools = reconcile(build().eval(), torch.rand(shape))
        print(f"| **{name}**, {'x'.join(map(str, shape))} | ours | {ours:,} | |")
        for tool, (count, steps) in tools.items():
            steps["**unexplained**"] = count - ours - steps.total()
            balanced &= not steps["**unexplained**"]
            terms = [f"{'+' if n > 0 else '−'} {abs(n):,} {label}" for label, n in steps.items() if n]
            print(f"| | {tool} | {count:,} | {' '.join(terms) or 'equal'} |")
    return 0 if balanced else 1


if __name__ == "__main__":
    sys.exit(main())
