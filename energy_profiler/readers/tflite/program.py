"""A TFLite file as the interpreter sees it."""

from collections.abc import Sequence
from typing import Any

from energy_profiler.ir import program
from energy_profiler.ir.inputs import Input
from energy_profiler.readers.damage import decoding, require
from energy_profiler.readers.tflite.model import Model, Operator, Subgraph

_ACTIVATIONS = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT")
_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
_CALLS = {
    "CALL_ONCE": ("InitSubgraphIndex",),
    "IF": ("ThenSubgraphIndex", "ElseSubgraphIndex"),
    "WHILE": ("CondSubgraphIndex", "BodySubgraphIndex"),
}
_MAX_INDICES = 16


def program_of(model: Model, layers: Sequence[str], inputs: Sequence[Input]) -> program.Program | None:
    """None at another size than the file's own, for the interpreter cannot resize a model."""
    if any(given.shape != model.tensors[index].shape for given, index in zip(inputs, model.inputs, strict=True)):
        return None
    with decoding():
        subgraphs = [_subgraph(model, layers)]
        callers: dict[int, str] = {}
        for number, other in enumerate(model.others, 1):
            callers |= {called: op.layer for op in subgraphs[-1].operators for called in op.calls}
            subgraphs.append(_subgraph(other, [callers.get(number, "")] * len(other.operators)))
    called = (number for subgraph in subgraphs for op in subgraph.operators for number in op.calls)
    require(all(0 <= number < len(subgraphs) for number in called), "it calls a graph that it lacks")
    return program.Program(tuple(subgraphs), model.file_bytes, offsets=model.offsets)


def _subgraph(graph: Subgraph, layers: Sequence[str]) -> program.Subgraph:
    tensors = [
        program.Tensor(
            index,
            one.shape,
            one.kind,
            one.buffer is not None,
            one.is_state,
            one.scales,
            tuple(map(int, one.numbers)) if one.numbers and one.is_index and len(one.numbers) <= _MAX_INDICES else (),
        )
        for index, one in enumerate(graph.tensors)
    ]
    named = {*graph.inputs, *graph.outputs, *(index for op in graph.operators for index in op.inputs + op.outputs)}
    return program.Subgraph(
        tuple([_operator(op, layer, tensors) for op, layer in zip(graph.operators, layers, strict=True)]),
        tuple([tensors[index] for index in graph.inputs]),
        tuple([tensors[index] for index in graph.outputs]),
        tuple([one for one in tensors if one.index not in named]),
    )


def _operator(op: Operator, layer: str, tensors: list[program.Tensor]) -> program.Operator:
    def option(name: str, default: Any = 0) -> Any:
        return getattr(op.options, name)() if hasattr(op.options, name) else default

    inputs = tuple([None if index < 0 else tensors[index] for index in op.inputs])
    window: dict[str, Any] = {}
    if op.name in _CONVOLUTIONS or op.name.endswith("POOL_2D"):
        weight = inputs[1] if len(inputs) > 1 else None
        window = {
            "kernel": weight.shape[1:3] if weight else (option("FilterHeight", 1), option("FilterWidth", 1)),
            "stride": (max(option("StrideH"), 1), max(option("StrideW"), 1)),
            "dilation": (option("DilationHFactor", 1), option("DilationWFactor", 1)),
            "padding": "VALID" if option("Padding") else "SAME",
        }
    return program.Operator(
        op.name,
        inputs,
        tuple([tensors[index] for index in op.outputs]),
        layer,
        activation=_ACTIVATIONS[option("FusedActivationFunction")],
        axis=option("Axis"),
        is_time_major=bool(option("TimeMajor")),
        variable=b"/".join(option(part, b"") or b"" for part in ("Container", "SharedName")).decode(errors="replace")
        if op.name == "VAR_HANDLE"
        else "",
        calls=tuple(map(option, _CALLS.get(op.name, ()))),
        **window,
    )
