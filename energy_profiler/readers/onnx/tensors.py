"""The tensors that an ONNX file stores: their shapes, dtypes and, for small ones, their numbers."""

import struct
from math import prod
from typing import Any

from msgspec import Struct

from energy_profiler.errors import ProfileError
from energy_profiler.ir.graph import Shape
from energy_profiler.lowering.constants import MAX_NUMBERS, Numbers
from energy_profiler.lowering.shapes import within_limits

# By TensorProto.DataType. Signedness does not change a cost.
DTYPES = {
    code: dtype
    for dtype, codes in {
        "float32": (1,),
        "int8": (2, 3, 8),  # a string counts as one byte
        "int16": (4, 5),
        "int32": (6, 12),
        "int64": (7, 13),
        "bool": (9,),
        "float16": (10,),
        "float64": (11,),
        "complex64": (14,),
        "complex128": (15,),
        "bfloat16": (16,),
        "float8": (17, 18, 19, 20, 24),
        "float6": (27, 28),
        "float4": (23,),
        "int4": (21, 22),
        "int2": (25, 26),
    }.items()
    for code in codes
}
NARROW = ("int8", "int4", "int2", "float8", "float6", "float4")  # what quantised weights are stored as
_FORMATS = {1: "f", 2: "B", 3: "b", 4: "H", 5: "h", 6: "i", 7: "q", 9: "?", 10: "e", 11: "d", 12: "I", 13: "Q"}
_FLOAT16, _BFLOAT16 = 10, 16


class Stored(Struct, frozen=True):
    shape: Shape
    dtype: str
    numbers: Numbers | None
    sparse: tuple["Stored", ...] = ()  # the entries and their indices, if only those are stored


def sparse(proto: Any) -> Stored:
    whole = stored(proto.values, proto.dims)
    return Stored(whole.shape, whole.dtype, None, (stored(proto.values), stored(proto.indices)))


def stored(proto: Any, dims: Any = None) -> Stored:
    shape = tuple(proto.dims if dims is None else dims)
    if not within_limits(shape) or proto.data_type not in DTYPES:
        raise ProfileError(
            f"has a tensor {proto.name[:80]!r} with a negative or absurd size, or an unknown dtype; export it again"
        )
    return Stored(shape, DTYPES[proto.data_type], _numbers(proto, prod(shape)))


def _numbers(proto: Any, count: int) -> Numbers | None:
    code = "f" if proto.data_type == _BFLOAT16 else _FORMATS.get(proto.data_type)
    if not code or count > MAX_NUMBERS:
        return None
    listed = [*proto.float_data, *proto.int32_data, *proto.int64_data, *proto.double_data, *proto.uint64_data]
    raw = proto.raw_data
    if proto.data_type in (_FLOAT16, _BFLOAT16) and proto.int32_data:  # listed as bit patterns
        raw = b"".join((bits & 0xFFFF).to_bytes(2, "little") for bits in proto.int32_data)
    if proto.data_type == _BFLOAT16:  # the upper half of a float32
        raw = b"".join(b"\0\0" + raw[at : at + 2] for at in range(0, len(raw), 2))
    if len(raw) == count * struct.calcsize(f"<{code}"):
        return list(struct.unpack(f"<{count}{code}", raw))
    return listed if len(listed) == count else None
