"""Runs a Program in the real interpreter, through the tflite-micro wheel: reference kernels on a 64-bit host."""

import faulthandler
import os
import re
import tempfile

import flatbuffers
import numpy as np
from tflite_micro.python.tflite_micro import runtime
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

_OPTIONS = {
    "CONV_2D": "Conv2D",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2D",
    "TRANSPOSE_CONV": "TransposeConv",
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"), "Pool2D"),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL"), "Reducer"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    "SVDF": "SVDF",
    "BATCH_MATMUL": "BatchMatMul",
    "L2_NORMALIZATION": "L2Norm",
}
_WINDOW = ("strideH", "strideW", "dilationHFactor", "dilationWFactor", "filterHeight", "filterWidth")
# The scale and zero point that these demand of an int8 result.
_RESULTS = {
    "SOFTMAX": (1 / 256, -128),
    "LOGISTIC": (1 / 256, -128),
    "LOG_SOFTMAX": (1 / 16, 127),
    "TANH": (1 / 128, 0),
    "L2_NORMALIZATION": (1 / 128, 0),
}


def _options(op):
    name = _OPTIONS.get(op.name, op.name.title().replace("_", "")) + "Options"
    if not hasattr(schema, name + "T"):
        return 0, None
    options, data, result = getattr(schema, name + "T")(), op.inputs[0], op.outputs[0]
    fields = {"axis": op.axis, "beta": 1.0, "rank": 1, "blockSize": 2, "valuesCount": len(op.inputs)}
    fields |= dict.fromkeys(("num", "numSplits"), len(op.outputs)) | {"keepDims": len(data.shape) == len(result.shape)}
    if op.kernel:
        sides = zip(_WINDOW, op.stride + op.dilation + op.kernel, strict=True)
        fields |= dict(sides) | {
            "padding": int(op.padding == "VALID"),
            "depthMultiplier": result.shape[-1] // data.shape[-1],
        }
    fields["fusedActivationFunction"] = getattr(schema.ActivationFunctionType, op.activation)
    if op.name == "UNIDIRECTIONAL_SEQUENCE_LSTM":
        fields["fusedActivationFunction"] = schema.ActivationFunctionType.TANH
    if op.name.startswith("ARG_"):
        fields["outputType"] = getattr(schema.TensorType, result.dtype.upper())
    for field in fields.keys() & vars(options).keys():
        setattr(options, field, fields[field])
    return getattr(schema.BuiltinOptions, name), options


def _quantisation(tensor, maker, reader):
    scale, zero = 2**-12 if tensor.dtype == "int16" else 2**-5, 0
    if maker in _RESULTS:
        scale, zero = _RESULTS[maker] if tensor.dtype == "int8" else (2**-15, 0)
        if maker == "SOFTMAX" and tensor.dtype == "int16" and reader == "int8":
            scale, zero = 2**-16, -32768
    if tensor.is_constant and tensor.dtype in ("int32", "int64"):
        scale = 2**-10
    quantisation = schema.QuantizationParametersT()
    quantisation.scale, quantisation.zeroPoint = [scale] * tensor.scales, [zero] * tensor.scales
    quantisation.quantizedDimension = 3 if len(tensor.shape) == 4 and tensor.shape[0] != tensor.scales > 1 else 0
    return quantisation


def flatbuffer(program):
    """The main subgraph as a file, with weights of zero."""
    source, model, graph = program.subgraphs[0], schema.ModelT(), schema.SubGraphT()
    model.version, model.subgraphs, model.buffers, model.operatorCodes = 3, [graph], [schema.BufferT()], []
    makers = {one.index: (op.name, op.inputs[0].dtype) for op in source.operators for one in op.outputs}
    places = {one.index: place for place, one in enumerate(source.tensors())}
    graph.tensors, graph.operators = [], []
    for one in source.tensors():
        tensor = schema.TensorT()
        tensor.shape, tensor.type, tensor.isVariable = (
            list(one.shape),
            getattr(schema.TensorType, one.dtype.upper()),
            one.is_variable,
        )
        if one.scales:
            tensor.quantization = _quantisation(one, *makers.get(one.index, ("", "")))
        if one.is_constant:
            tensor.buffer = len(model.buffers)
            model.buffers.append(schema.BufferT())
            numbers = np.array(one.numbers, one.dtype) if one.numbers else np.zeros(one.size_bytes, "uint8")
            model.buffers[-1].data = numbers.view("uint8")
        graph.tensors.append(tensor)
    for op in source.operators:
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, op.name)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex = len(model.operatorCodes)
        operator.inputs, operator.outputs = (
            [places[one.index] if one else -1 for one in ends] for ends in (op.inputs, op.outputs)
        )
        operator.builtinOptionsType, operator.builtinOptions = _options(op)
        model.operatorCodes.append(code)
        graph.operators.append(operator)
    graph.inputs, graph.outputs = ([places[one.index] for one in ends] for ends in (source.inputs, source.outputs))
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _clear_indices(interpreter, content):
    """An input holds whatever the arena did, which as an axis is out of range now and then."""
    graph = schema.Model.GetRootAs(content).Subgraphs(0)
    for place in range(graph.InputsLength()):
        if graph.Tensors(graph.Inputs(place)).Type() == schema.TensorType.INT32:
            interpreter.set_input(np.zeros(interpreter.get_input_details(place)["shape"], "int32"), place)


def run(content, invoke=True):
    """The bytes of the head and of the kernels' persistent buffers, or the interpreter's words if it refuses.

    In a process of its own, since a kernel may abort on a dtype that it lacks.
    """
    with tempfile.TemporaryFile("w+") as log:
        if not (child := os.fork()):
            try:
                faulthandler.disable()
                os.dup2(log.fileno(), 1), os.dup2(log.fileno(), 2)
                interpreter = runtime.Interpreter.from_bytes(content, arena_size=2**25)
                if invoke:
                    _clear_indices(interpreter, content)
                    interpreter.invoke()
                interpreter.print_allocations()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        log.seek(0)
        said = log.read()
    if not (head := re.search(r"head (\d+) bytes", said)):
        return said.strip() or "aborted"
    kept = re.search(r"'Persistent buffer data' used (\d+)", said)
    return int(head[1]), int(kept[1]) if kept else 0
