"""Settles the sizes that a file leaves free, and the integer arithmetic on shapes that they rest on."""

from collections.abc import Callable
from math import ceil, prod
from operator import mul
from typing import Any

import numpy as np

from energy_profiler.ir.graph import Shape
from energy_profiler.lowering.contractions import broadcast
from energy_profiler.readers.damage import require
from energy_profiler.readers.tflite.call import Call
from energy_profiler.readers.tflite.model import MAX_NUMBERS, Numbers
from energy_profiler.readers.tflite.rules import ELEMENTWISE


class Unsettled(Exception):
    """A size depends on numbers that are not known before the model runs."""


class Rejected(Exception):
    """The operator cannot take operands of these sizes."""


def _by_numpy(function: Callable[..., Any], *args: Any) -> Any:
    """NumPy's shape rules are TensorFlow's, so what it refuses the runtime refuses."""
    try:
        return function(*args)
    except (ValueError, IndexError, TypeError, OverflowError) as error:
        raise Rejected from error


def _numbers(call: Call, position: int) -> Numbers:
    numbers = call.numbers[position]
    if numbers is None:
        raise Unsettled
    return numbers


def _ints(call: Call, position: int) -> list[int]:
    numbers = _numbers(call, position)
    require(np.isfinite(numbers).all(), "a size is not a number")
    return [int(number) for number in numbers.flat]


def _hollow(call: Call, position: int = 0) -> Numbers:
    """An array of the operand's shape that takes no memory."""
    return np.broadcast_to(np.int8(0), call[position].shape)


def _windows(call: Call, kernel: Shape, channels: int, dilated: bool = True) -> Shape:
    batch, *sides, _ = call[0].shape
    sizes = []
    for axis, side, taps in zip("DHW"[-len(kernel) :], sides, kernel, strict=True):
        reach = (taps - 1) * (call.option(f"Dilation{axis}Factor", 1) if dilated else 1)
        require(call.option(f"Stride{axis}", 1) > 0, "a window has an impossible stride")
        is_valid = call.option("Padding")  # else SAME
        sizes.append(max(-((reach * is_valid - side) // call.option(f"Stride{axis}", 1)), 0))
    if 0 in sizes:
        raise Rejected("a window is larger than its input")
    return (batch, *sizes, channels)


def _fully_connected(call: Call) -> Shape:
    units, depth = call[1].shape
    rows = call[0].shape[:-1] if call.option("KeepNumDims") else _by_numpy(_hollow(call).reshape, -1, depth).shape[:1]
    return (*rows, units)


def _batch_matmul(call: Call) -> Shape:
    left, right = call[0].shape, call[1].shape
    rows, cols = left[-1 if call.option("AdjX") else -2], right[-2 if call.option("AdjY") else -1]
    return (*broadcast(left[:-2], right[:-2]), rows, cols)


def _reduced(call: Call, keep: bool) -> Shape:
    shape = call[0].shape
    axes = {axis % len(shape) for axis in _ints(call, 1) if shape}
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keep or axis not in axes)


def _target(call: Call) -> list[int]:
    if call.optional(1) and len(call[1].shape) == 1:
        return _ints(call, 1)
    return call.listed_option("NewShape")


def _squeezed(call: Call) -> Shape:
    axes = tuple(call.listed_option("SqueezeDims"))
    return tuple(_by_numpy(_hollow(call).squeeze, axes or None).shape)


def _strided(call: Call, source: Numbers) -> Numbers:
    def masked(name: str, axis: int) -> bool:
        return bool(call.option(f"{name}Mask") >> axis & 1)

    index: list[Any] = []
    for axis, (begin, end, step) in enumerate(zip(*(_ints(call, position) for position in (1, 2, 3)), strict=True)):
        if masked("Ellipsis", axis) or masked("NewAxis", axis):
            index.append(... if masked("Ellipsis", axis) else None)
        elif masked("ShrinkAxis", axis):
            index.append(0 if masked("Begin", axis) else begin)
        else:
            stop = end + begin * call.option("Offset")
            index.append(slice(None if masked("Begin", axis) else begin, None if masked("End", axis) else stop, step))
    return np.asarray(_by_numpy(source.__getitem__, tuple(index)))


def _sliced(call: Call, source: Numbers) -> Numbers:
    spans = zip(_ints(call, 1), _ints(call, 2), strict=True)
    index = tuple(slice(begin, None if size < 0 else begin + size) for begin, size in spans)
    return np.asarray(_by_numpy(source.__getitem__, index))


def _along(shape: Shape, axis: int, *sizes: int) -> Shape:
    """``shape`` with one axis replaced by any number of others."""
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _concatenated(call: Call) -> Shape:
    axis = call.option("Axis")
    if len({_along(part.shape, axis) for part in call.present()}) > 1:
        raise Rejected("the parts of a concatenation differ in size")
    return _along(call[0].shape, axis, sum(part.shape[axis] for part in call.present()))


def _split(call: Call) -> Shape:
    (axis,) = _ints(call, 0)
    return _along(call[1].shape, axis, call[1].shape[axis] // len(call.results))


def _split_unevenly(call: Call) -> list[Shape]:
    sizes, (axis,) = _ints(call, 1), _ints(call, 2)
    rest = call[0].shape[axis] - sum(size for size in sizes if size > 0)
    return [_along(call[0].shape, axis, rest if size < 0 else size) for size in sizes]


def _padded(call: Call, position: int = 1, start: int = 0) -> Shape:
    added = dict(enumerate(_numbers(call, position).sum(1).tolist(), start))
    return tuple(size + added.get(axis, 0) for axis, size in enumerate(call[0].shape))


def _space_to_batch(call: Call) -> Shape:
    blocks, (batch, *rest) = _ints(call, 1), _padded(call, 2, 1)
    sides = (size // block for size, block in zip(rest, blocks, strict=False))
    return (batch * prod(blocks), *sides, *rest[len(blocks) :])


def _batch_to_space(call: Call) -> Shape:
    blocks, crops, (batch, *rest) = _ints(call, 1), _numbers(call, 2).sum(1).tolist(), call[0].shape
    sides = (size * block - crop for size, block, crop in zip(rest, blocks, crops, strict=False))
    return (batch // prod(blocks), *sides, *rest[len(blocks) :])


def _rearranged(call: Call, to_space: bool) -> Shape:
    (batch, height, width, _), block = call[0].shape, call.option("BlockSize")
    sides = (side * block if to_space else side // block for side in (height, width))
    return (batch, *sides, call.shape[-1])


def _range(call: Call) -> Shape:
    start, stop, step = (_numbers(call, position).item() for position in range(3))
    return (ceil((stop - start) / step),)


# Each gives the one shape of all the outputs, or a list of them.
_SHAPE_TABLE: dict[str, Callable[[Call], Shape | list[Shape]]] = {
    " ".join(ELEMENTWISE): lambda call: _by_numpy(np.broadcast_shapes, *(value.shape for value in call.present())),
    "SOFTMAX LOG_SOFTMAX L2_NORMALIZATION LOCAL_RESPONSE_NORMALIZATION CUMSUM QUANTIZE DEQUANTIZE REVERSE_V2 "
    "REVERSE_SEQUENCE ZEROS_LIKE REAL IMAG DYNAMIC_UPDATE_SLICE": lambda call: call[0].shape,
    "CONV_2D DEPTHWISE_CONV_2D": lambda call: _windows(call, call[1].shape[1:3], call.shape[-1]),
    "CONV_3D": lambda call: _windows(call, call[1].shape[:3], call.shape[-1]),
    "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D": lambda call: _windows(
        call, (call.option("FilterHeight"), call.option("FilterWidth")), call[0].shape[-1], dilated=False
    ),
    "TRANSPOSE_CONV CONV_3D_TRANSPOSE FILL": lambda call: tuple(_ints(call, 0)),
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM RNN UNIDIRECTIONAL_SEQUENCE_RNN SVDF": lambda call: (
        *call[0].shape[:-1],
        call.shape[-1],
    ),
    "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL": lambda call: _reduced(
        call, call.option("KeepDims")
    ),
    "ARG_MAX ARG_MIN": lambda call: _reduced(call, keep=False),
    "TOPK_V2": lambda call: (*call[0].shape[:-1], *_ints(call, 1)),
    "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR": lambda call: (call[0].shape[0], *_ints(call, 1), call[0].shape[-1]),
    "RESHAPE": lambda call: _by_numpy(_hollow(call).reshape, _target(call)).shape,
    "SQUEEZE": _squeezed,
    "EXPAND_DIMS": lambda call: _by_numpy(np.expand_dims, _hollow(call), _ints(call, 1)).shape,
    "TRANSPOSE": lambda call: _by_numpy(_hollow(call).transpose, _ints(call, 1)).shape,
    "STRIDED_SLICE": lambda call: _strided(call, _hollow(call)).shape,
    "SLICE": lambda call: _sliced(call, _hollow(call)).shape,
    "CONCATENATION": _concatenated,
    "PACK": lambda call: _along(
        _by_numpy(np.expand_dims, _hollow(call), call.option("Axis")).shape, call.option("Axis"), len(call.operands)
    ),
    "UNPACK": lambda call: _along(call[0].shape, call.option("Axis")),
    "SPLIT": _split,
    "SPLIT_V": _split_unevenly,
    "PAD PADV2 MIRROR_PAD": _padded,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "DEPTH_TO_SPACE": lambda call: _rearranged(call, to_space=True),
    "SPACE_TO_DEPTH": lambda call: _rearranged(call, to_space=False),
    "TILE": lambda call: tuple(map(mul, call[0].shape, _ints(call, 1))),
    "BROADCAST_TO": lambda call: tuple(_ints(call, 1)),
    "GATHER": lambda call: _along(call[0].shape, call.option("Axis"), *call[1].shape[call.option("BatchDims") :]),
    "GATHER_ND": lambda call: call[1].shape[:-1] + call[0].shape[call[1].shape[-1] :],
    "EMBEDDING_LOOKUP": lambda call: call[0].shape + call[1].shape[1:],
    "RANGE": _range,
}
_SHAPES = {name: rule for names, rule in _SHAPE_TABLE.items() for name in names.split()}


def _all(call: Call) -> list[Numbers]:
    return [_numbers(call, position) for position in range(len(call.operands))]


def _of_all(function: Any) -> Callable[[Call], Any]:
    return lambda call: _by_numpy(function, *_all(call)[:2])


_ARITHMETIC: dict[str, Callable[[Call], Any]] = {
    "SHAPE": lambda call: call[0].shape,
    "RANK": lambda call: len(call[0].shape),
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "DEQUANTIZE", "CAST"), lambda call: _numbers(call, 0)),
    "ADD": _of_all(np.add),
    "SUB": _of_all(np.subtract),
    "MUL": _of_all(np.multiply),
    "DIV": _of_all(np.divide),
    "FLOOR_DIV": _of_all(np.floor_divide),
    "FLOOR_MOD": _of_all(np.mod),
    "MAXIMUM": _of_all(np.maximum),
    "MINIMUM": _of_all(np.minimum),
    "STRIDED_SLICE": lambda call: _strided(call, _numbers(call, 0)),
    "SLICE": lambda call: _sliced(call, _numbers(call, 0)),
    "GATHER": lambda call: _by_numpy(_numbers(call, 0).take, _numbers(call, 1), call.option("Axis")),
    "PACK": lambda call: _by_numpy(np.stack, _all(call), call.option("Axis")),
    "CONCATENATION": lambda call: _by_numpy(np.concatenate, _all(call), call.option("Axis")),
    "REDUCE_PROD": lambda call: _by_numpy(_numbers(call, 0).prod, tuple(_ints(call, 1))),
}


def has_shape_rule(name: str) -> bool:
    return name in _SHAPES


def output_shapes(name: str, call: Call) -> list[Shape]:
    if name not in _SHAPES:
        raise Unsettled
    shapes = _SHAPES[name](call)
    return shapes if isinstance(shapes, list) else [shapes] * len(call.results)


def output_numbers(name: str, call: Call) -> Numbers | None:
    """The contents of a small first output, if they follow from shapes and small constants."""
    if name not in _ARITHMETIC or call.results[0].elements > MAX_NUMBERS:
        return None
    try:
        with np.errstate(all="ignore"):
            numbers: Numbers = _by_numpy(np.asarray(_ARITHMETIC[name](call)).reshape, call.shape)
            return numbers.astype(int if call.dtype in ("int32", "int64") else numbers.dtype)
    except Unsettled:
        return None
