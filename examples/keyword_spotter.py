"""Writes an int8 keyword spotter as a TFLite file: python examples/keyword_spotter.py kws.tflite

It has the shapes of MLPerf Tiny's DS-CNN, and weights of zero: costs do not depend on their values.
It needs the `examples` extra, for the format's bindings.
"""

import argparse
from math import prod
from pathlib import Path

import flatbuffers
import numpy as np
import tflite

CHANNELS, WORDS = 64, 12
FEATURES, MAPS = (1, 49, 10, 1), (1, 25, 5, CHANNELS)

builder = flatbuffers.Builder()
buffers, tensors, operators, kinds = [b""], [], [], []


def table(kind, **fields):
    getattr(tflite, f"{kind}Start")(builder)
    for name, value in fields.items():
        getattr(tflite, f"{kind}Add{name}")(builder, value)
    return getattr(tflite, f"{kind}End")(builder)


def tables(offsets):
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return builder.EndVector()


def numbers(values, dtype="int32"):
    return builder.CreateNumpyVector(np.array(values, dtype))


def tensor(shape, name="", dtype="int8", scales=(1.0,), zero=0, axis=0, buffer=0):
    levels = table(
        "QuantizationParameters",
        Scale=numbers(scales, "float32"),
        ZeroPoint=numbers([zero] * len(scales), "int64"),
        QuantizedDimension=axis,
    )
    kind, label = getattr(tflite.TensorType, dtype.upper()), builder.CreateString(name)
    tensors.append(table("Tensor", Shape=numbers(shape), Type=kind, Name=label, Buffer=buffer, Quantization=levels))
    return len(tensors) - 1


def weights(*shape, axis=0, dtype="int8"):
    buffers.append(np.zeros(prod(shape), dtype).tobytes())
    return tensor(shape, dtype=dtype, scales=[1.0] * shape[axis], axis=axis, buffer=len(buffers) - 1)


def operator(kind, inputs, output, options, **settings):
    if kind not in kinds:
        kinds.append(kind)
    operators.append(
        table(
            "Operator",
            OpcodeIndex=kinds.index(kind),
            Inputs=numbers(inputs),
            Outputs=numbers([output]),
            BuiltinOptionsType=getattr(tflite.BuiltinOptions, options),
            BuiltinOptions=table(options, **settings),
        )
    )
    return output


def convolve(x, name, kernel, kind="CONV_2D", options="Conv2DOptions", stride=1, **settings):
    settings |= {"StrideH": stride, "StrideW": stride, "FusedActivationFunction": tflite.ActivationFunctionType.RELU}
    return operator(kind, [x, kernel, weights(CHANNELS, dtype="int32")], tensor(MAPS, name), options, **settings)


def keyword_spotter():
    features = tensor(FEATURES, "mfcc")
    x = convolve(features, "stem", weights(CHANNELS, 10, 4, 1), stride=2)
    for block in range(1, 5):
        kernel = weights(1, 3, 3, CHANNELS, axis=3)
        x = convolve(x, f"depthwise{block}", kernel, "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", DepthMultiplier=1)
        x = convolve(x, f"pointwise{block}", weights(CHANNELS, 1, 1, CHANNELS))
    window = {"FilterHeight": 25, "FilterWidth": 5, "StrideH": 25, "StrideW": 5, "Padding": tflite.Padding.VALID}
    x = operator("AVERAGE_POOL_2D", [x], tensor((1, 1, 1, CHANNELS), "pool"), "Pool2DOptions", **window)
    dense = [x, weights(WORDS, CHANNELS), weights(WORDS, dtype="int32")]
    x = operator("FULLY_CONNECTED", dense, tensor((1, WORDS), "dense"), "FullyConnectedOptions")
    x = operator("SOFTMAX", [x], tensor((1, WORDS), "softmax", scales=[1 / 256], zero=-128), "SoftmaxOptions", Beta=1)

    ends = {"Inputs": numbers([features]), "Outputs": numbers([x])}
    graph = table("SubGraph", Tensors=tables(tensors), Operators=tables(operators), **ends)
    codes = [getattr(tflite.BuiltinOperator, kind) for kind in kinds]
    model = table(
        "Model",
        Version=3,
        OperatorCodes=tables([table("OperatorCode", BuiltinCode=code, DeprecatedBuiltinCode=code) for code in codes]),
        Subgraphs=tables([graph]),
        Buffers=tables([table("Buffer", Data=builder.CreateByteVector(data)) for data in buffers]),
    )
    builder.Finish(model, b"TFL3")
    return bytes(builder.Output())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.parse_args().file.write_bytes(keyword_spotter())
