"""A small model of each builtin operator in each dtype, to learn from the interpreter which of them run."""

from itertools import count, product

from energy_profiler.ir.program import Operator, Program, Subgraph, Tensor

DTYPES = ("float32", "float16", "int64", "int32", "uint32", "int16", "int8", "uint8", "bool")
_QUANTISED = ("int16", "int8", "uint8", "int4")
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL")
_PAIRED = (*_WEIGHTED, "CAST", "QUANTIZE", "DEQUANTIZE", "SOFTMAX", "EMBEDDING_LOOKUP")
# These pass on whatever they are given.
_ANY_DTYPE = ("CALL_ONCE", "IF", "WHILE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "SHAPE", "BROADCAST_ARGS")
# The recurrent kernels check few of their operands' dtypes, so theirs are the cases of their Eval functions.
UNPROBED = dict.fromkeys(_ANY_DTYPE, ()) | {
    "SVDF": ("float32/float32", "int8/int8"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": ("float32/float32", "int16/int8", "int8/int8"),
}
_IMAGE = (1, 4, 4, 4)


def probes(name):
    pairs = product(DTYPES, (*DTYPES, "int4")) if name in _PAIRED else zip(DTYPES, DTYPES, strict=True)
    for dtype, other in pairs:
        op = _operator(name, dtype, other)
        fed = tuple(one for one in op.inputs if one and not one.is_constant and not one.is_variable)
        yield Program((Subgraph((op,), fed, op.outputs),), 0)


def _operator(name, dtype, other):
    indices = count()

    def data(*shape, dtype=dtype, **fields):
        return Tensor(next(indices), shape or _IMAGE, dtype, scales=int(dtype in _QUANTISED), **fields)

    def numbers(*values, shape=None, dtype="int32"):
        return Tensor(next(indices), (len(values),) if shape is None else shape, dtype, True, numbers=values)

    def weight(*shape):
        return data(*shape, dtype=other, is_constant=True)

    def bias(size=4):
        kind = {"float32": "float32", "int16": "int64"}.get(dtype, "int32")
        return Tensor(next(indices), (size,), kind, True, scales=int(kind != "float32"))

    def ones(shape=_IMAGE):
        return Tensor(
            next(indices),
            shape,
            dtype,
            True,
            scales=int(dtype in _QUANTISED),
            numbers=(1,) * Tensor(0, shape, "").elements,
        )

    def op(inputs, *outputs, **fields):
        return Operator(name, tuple(inputs), outputs or (data(),), **fields)

    window = {"kernel": (1, 1), "stride": (1, 1), "dilation": (1, 1), "padding": "SAME"}
    match name:
        case "CONV_2D" | "DEPTHWISE_CONV_2D":
            return op((data(), weight(4 if name == "CONV_2D" else 1, 1, 1, 4), bias()), **window)
        case "TRANSPOSE_CONV":
            return op((numbers(*_IMAGE), weight(4, 1, 1, 4), data(), bias()), **window)
        case "AVERAGE_POOL_2D" | "MAX_POOL_2D" | "L2_POOL_2D":
            return op([data()], **window)
        case "FULLY_CONNECTED":
            return op((data(1, 4), weight(4, 4), None), data(1, 4))
        case "BATCH_MATMUL":
            return op((data(), data(dtype=other)))
        case "QUANTIZE":
            return op([data()], Tensor(next(indices), _IMAGE, other, scales=1))
        case "CAST" | "DEQUANTIZE" | "SOFTMAX":
            return op([data()], data(dtype=other))
        case "EMBEDDING_LOOKUP":
            return op((numbers(0), data(4, 4, is_constant=True)), data(1, 4, dtype=other))
        case "EQUAL" | "NOT_EQUAL" | "GREATER" | "GREATER_EQUAL" | "LESS" | "LESS_EQUAL":
            return op((data(), data()), data(dtype="bool"))
        case (
            "ADD"
            | "SUB"
            | "MUL"
            | "ADD_N"
            | "MAXIMUM"
            | "MINIMUM"
            | "SQUARED_DIFFERENCE"
            | "LOGICAL_AND"
            | "LOGICAL_OR"
        ):
            return op((data(), data()))
        case "DIV" | "FLOOR_DIV" | "FLOOR_MOD" | "PRELU":
            return op((data(), ones()))
        case "SELECT_V2":
            return op((data(dtype="bool"), data(), data()))
        case "MEAN" | "SUM" | "REDUCE_MAX" | "REDUCE_MIN" | "REDUCE_ALL":
            return op((data(), numbers(1, 2)), data(1, 1, 1, 4))
        case "ARG_MAX" | "ARG_MIN":
            return op((data(), numbers(3)), data(1, 4, 4, dtype="int32"))
        case "CUMSUM" | "REVERSE_V2":
            return op((data(), numbers(1)))
        case "RESHAPE" | "BROADCAST_TO":
            return op((data(), numbers(*_IMAGE)))
        case "EXPAND_DIMS":
            return op((data(4, 4, 4), numbers(0)))
        case "SQUEEZE":
            return op([data()], data(4, 4, 4))
        case "TRANSPOSE":
            return op((data(), numbers(0, 2, 1, 3)))
        case "PAD" | "PADV2" | "MIRROR_PAD":
            return op((data(1, 2, 4, 4), numbers(0, 0, 1, 1, 0, 0, 0, 0, shape=(4, 2))))
        case "RESIZE_BILINEAR" | "RESIZE_NEAREST_NEIGHBOR":
            return op((data(1, 2, 2, 4), numbers(4, 4)))
        case "CONCATENATION":
            return op((data(1, 2, 4, 4), data(1, 2, 4, 4)), axis=1)
        case "PACK":
            return op((data(4, 4), data(4, 4)), data(2, 4, 4))
        case "UNPACK":
            return op([data(2, 4, 4)], data(4, 4), data(4, 4))
        case "SPLIT":
            return op((numbers(1), data()), data(1, 2, 4, 4), data(1, 2, 4, 4))
        case "SPLIT_V":
            return op((data(), numbers(2, 2), numbers(1)), data(1, 2, 4, 4), data(1, 2, 4, 4))
        case "SLICE":
            return op((data(), numbers(0, 0, 0, 0), numbers(*_IMAGE)))
        case "STRIDED_SLICE":
            return op((data(), numbers(0, 0, 0, 0), numbers(*_IMAGE), numbers(1, 1, 1, 1)))
        case "GATHER":
            return op((data(4, 4), numbers(0, 1)), data(2, 4))
        case "GATHER_ND":
            return op((data(4, 4), numbers(0, 1, shape=(2, 1))), data(2, 4))
        case "FILL":
            return op((numbers(*_IMAGE), ones(())))
        case "DYNAMIC_UPDATE_SLICE":
            return op((data(), data(1, 1, 4, 4), numbers(0, 0, 0, 0)))
        case "DEPTH_TO_SPACE":
            return op([data(1, 2, 2, 16)])
        case "SPACE_TO_DEPTH":
            return op([data(1, 8, 8, 1)])
        case "BATCH_TO_SPACE_ND":
            return op((data(4, 2, 2, 4), numbers(2, 2), numbers(0, 0, 0, 0, shape=(2, 2))))
        case "SPACE_TO_BATCH_ND":
            return op((data(), numbers(2, 2), numbers(0, 0, 0, 0, shape=(2, 2))), data(4, 2, 2, 4))
        case "SQRT" | "RSQRT" | "LOG":
            return op([ones()])
        case "LOG_SOFTMAX":
            return op([data(4, 4)], data(4, 4))
    return op([data()])
