"""The subgraphs of a .tflite file, as plain, checked records."""

import mmap
from math import prod
from pathlib import Path
from struct import unpack_from
from typing import Any

import numpy as np
import tflite
from msgspec import Struct

from energy_profiler.errors import ProfileError
from energy_profiler.ir.builder import MAX_NODES
from energy_profiler.ir.dtypes import DTYPES
from energy_profiler.ir.graph import Shape
from energy_profiler.lowering.constants import MAX_NUMBERS, Numbers
from energy_profiler.lowering.shapes import within_limits
from energy_profiler.readers.damage import Damaged, decoding

_MAX_NAME = 4096
_FIRST_SLOT = 4
_BUILTIN_CODE_SLOT = 10


def _names(enum: type) -> dict[int, str]:
    return {code: name for name, code in vars(enum).items() if type(code) is int and name[0] != "_"}


_OPERATORS = _names(tflite.BuiltinOperator)
_OPTIONS = _names(tflite.BuiltinOptions)
_LATER_OPTIONS = _names(tflite.BuiltinOptions2)
# Types and tables that are newer than the tflite package.
_TYPES = _names(tflite.TensorType) | {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"}
_BLOCKWISE = 2  # in QuantizationDetails. Its first two fields are the tensors of scales and zero points.
_INDEX_BYTES = {1: 4, 2: 2, 3: 1}  # by SparseIndexVector
_OPAQUE = ("string", "resource", "variant")
_NOT_IN_NUMPY = ("int2", "int4", "uint4", "bfloat16", "float8_e4m3fn", "float8_e5m2", *_OPAQUE)
# The options that name the subgraphs which an operator runs.
CALLS = {
    "CALL_ONCE": ("InitSubgraphIndex",),
    "CALL": ("Subgraph",),
    "STABLEHLO_COMPOSITE": ("DecompositionSubgraphIndex",),
    "IF": ("ThenSubgraphIndex", "ElseSubgraphIndex"),
    **dict.fromkeys(("WHILE", "STABLEHLO_WHILE"), ("CondSubgraphIndex", "BodySubgraphIndex")),
}


class Tensor(Struct, frozen=True):
    name: str
    shape: Shape
    free: tuple[int, ...]  # the axes whose size is settled at run time; shape holds a placeholder for them
    dtype: str
    buffer: int | None  # None unless the file stores its contents
    is_quantised: bool
    is_state: bool
    numbers: Numbers | None
    kind: str  # the file's own type, where dtype is the nearest of ours
    scales: int
    has_rank: bool  # else its shape is empty, and it may be a scalar or anything else
    stored_bytes: int
    index_bytes: int | None  # of a sparse tensor, beside its entries
    block_scales: tuple[int, ...]  # the tensors that hold a scale or a zero point for each block

    @property
    def is_index(self) -> bool:
        return self.dtype in ("int32", "int64", "bool") and not self.is_quantised


class Operator(Struct, frozen=True):
    name: str
    inputs: tuple[int, ...]  # -1 stands for an optional operand that is left out
    outputs: tuple[int, ...]
    options: Any
    calls: tuple[int, ...]


class Subgraph(Struct, frozen=True):
    tensors: list[Tensor]
    operators: list[Operator]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class Model(Subgraph, frozen=True):
    """The main subgraph, with the rest of the file."""

    others: list[Subgraph]
    signatures: int
    file_bytes: int
    offsets: tuple[int, ...]  # of an arena that was planned offline

    @property
    def graphs(self) -> list[Subgraph]:
        return [self, *self.others]


def checked(shape: Shape) -> Shape:
    if not within_limits(shape):
        raise Damaged(f"a tensor has the impossible shape {list(shape[:8])}")
    return shape


def read_model(path: Path) -> Model:
    with path.open("rb") as file, decoding():  # the flatbuffers library checks nothing
        return _Reader(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)).model()


def _options(table: Any, kind: str | None) -> Any:
    if not table or not kind or kind == "NONE":
        return None
    options = getattr(tflite, kind)()
    options.Init(table.Bytes, table.Pos)
    return options


def _block_scales(quantisation: Any) -> tuple[int, ...]:
    if not quantisation or quantisation.DetailsType() != _BLOCKWISE:
        return ()
    table = quantisation.Details()
    fields = (table.Offset(slot) for slot in (_FIRST_SLOT, _FIRST_SLOT + 2))
    indices = (field and unpack_from("<i", table.Bytes, table.Pos + field)[0] for field in fields)
    return tuple(index for index in indices if index >= 0)


class _Reader:
    def __init__(self, contents: mmap.mmap) -> None:
        self._root = tflite.Model.GetRootAs(contents)
        self._size = len(contents)
        # Tables can share a list, so a small file could otherwise describe a huge graph.
        self._entries_left = min(self._size, 16 * MAX_NODES)

    def model(self) -> Model:
        root = self._root
        if not root.SubgraphsLength():
            raise Damaged("it has no graph")
        codes = [self._code(root.OperatorCodes(i)) for i in self._range(root.OperatorCodesLength())]
        main, *others = (self._subgraph(root.Subgraphs(i), codes) for i in self._range(root.SubgraphsLength()))
        if not main.outputs:
            raise Damaged("its graph has no outputs")
        if not all(0 <= n <= len(others) for graph in (main, *others) for op in graph.operators for n in op.calls):
            raise Damaged("it calls a graph that it lacks")
        parts = main.tensors, main.operators, main.inputs, main.outputs
        return Model(*parts, others, root.SignatureDefsLength(), self._size, self._offsets())

    def _subgraph(self, graph: Any, codes: list[str]) -> Subgraph:
        tensors = [self._tensor(graph.Tensors(i)) for i in self._range(graph.TensorsLength())]
        operators = [self._operator(graph.Operators(i), codes) for i in self._range(graph.OperatorsLength())]
        inputs = self._list(graph.InputsAsNumpy, graph.InputsLength())
        outputs = self._list(graph.OutputsAsNumpy, graph.OutputsLength())
        used = [index for op in operators for index in op.inputs if index != -1]
        used += [index for op in operators for index in op.outputs]
        if not all(0 <= index < len(tensors) for index in (*inputs, *outputs, *used)):
            raise Damaged("it refers to a tensor that it lacks")
        return Subgraph(tensors, operators, inputs, outputs)

    def _offsets(self) -> tuple[int, ...]:
        """They follow a version, a subgraph's number and their own count."""
        for entry in map(self._root.Metadata, self._range(self._root.MetadataLength())):
            if entry.Name() == b"OfflineMemoryAllocation" and (stored := self._stored(entry.Buffer())) is not None:
                return tuple(stored.view("<i4")[3:][: len(self._range(len(stored) // 4))].tolist())
        return ()

    def _range(self, length: int) -> range:
        self._entries_left -= length
        if length > MAX_NODES or self._entries_left < 0:
            raise Damaged(f"a list of {length:,} entries is more than the file holds, or than {MAX_NODES:,}")
        return range(length)

    def _list(self, array: Any, length: int) -> tuple[int, ...]:
        return tuple(array().tolist()) if self._range(length) else ()

    def _text(self, raw: bytes | None) -> str:
        self._range(len(raw or b"") // 64)
        return (raw or b"")[:_MAX_NAME].decode(errors="replace")

    def _code(self, code: Any) -> str:
        # The runtime takes the larger field. The library's BuiltinCode() ignores the newer one below 127.
        table = code._tab
        offset = table.Offset(_BUILTIN_CODE_SLOT)
        number = max(offset and unpack_from("<i", table.Bytes, table.Pos + offset)[0], code.DeprecatedBuiltinCode())
        if number == tflite.BuiltinOperator.CUSTOM:
            return f"custom {self._text(code.CustomCode())}"
        return _OPERATORS.get(number, f"builtin {number}")

    def _operator(self, op: Any, codes: list[str]) -> Operator:
        if op.OpcodeIndex() >= len(codes):
            raise Damaged("it refers to an operator that it lacks")
        name = codes[op.OpcodeIndex()]
        options = _options(op.BuiltinOptions(), _OPTIONS.get(op.BuiltinOptionsType()))
        if name.startswith("STABLEHLO"):
            options = _options(op.BuiltinOptions2(), _LATER_OPTIONS.get(op.BuiltinOptions2Type()))
        elif name.startswith("custom") and 0 < op.CustomOptionsLength() <= _MAX_NAME:
            options = op.CustomOptionsAsNumpy().tobytes()
        calls = tuple(getattr(options, field)() for field in CALLS.get(name, ())) if options else ()
        inputs, outputs = (
            self._list(op.InputsAsNumpy, op.InputsLength()),
            self._list(op.OutputsAsNumpy, op.OutputsLength()),
        )
        return Operator(name, inputs, outputs, options, calls)

    def _tensor(self, tensor: Any) -> Tensor:
        shape = checked(self._list(tensor.ShapeAsNumpy, tensor.ShapeLength()))
        signature = self._list(tensor.ShapeSignatureAsNumpy, tensor.ShapeSignatureLength())
        if tensor.Type() not in _TYPES:
            raise ProfileError(
                f"has a tensor of the unknown TFLite type {tensor.Type()}; convert it to int8, int16 or floats"
            )
        kind = _TYPES[tensor.Type()].lower()
        dtype = "int8" if kind in _OPAQUE else kind.removeprefix("u").partition("_")[0]
        quantisation = tensor.Quantization()
        scales = quantisation.ScaleLength() if quantisation else 0
        block_scales = _block_scales(quantisation)
        is_quantised = bool(scales or block_scales) and "int" in dtype
        index, elements = tensor.Buffer(), prod(shape)
        stored = self._stored(index)
        is_dense = stored is not None and kind not in _OPAQUE and not tensor.Sparsity()
        if is_dense and len(stored) < DTYPES[dtype].bytes_of(elements):
            raise Damaged("a constant is shorter than its shape")
        numbers = None
        is_index = dtype in ("int32", "int64") and not is_quantised and elements <= MAX_NUMBERS
        if is_dense and (is_index or elements == 1) and kind not in _NOT_IN_NUMPY:
            numbers = stored[: DTYPES[dtype].bytes_of(elements)].view(kind).tolist()
            if is_quantised and scales:
                zero = quantisation.ZeroPoint(0) if quantisation.ZeroPointLength() else 0
                numbers = [(numbers[0] - zero) * quantisation.Scale(0)]
        return Tensor(
            self._text(tensor.Name()),
            shape,
            tuple(axis for axis, size in enumerate(signature[: len(shape)]) if size < 0),
            dtype,
            None if stored is None else index,
            is_quantised,
            bool(tensor.IsVariable()),
            numbers,
            kind,
            scales,
            bool(shape or tensor.HasRank() or stored is not None),
            0 if stored is None else len(stored),
            self._index_bytes(tensor.Sparsity()) if tensor.Sparsity() else None,
            block_scales,
        )

    def _index_bytes(self, sparsity: Any) -> int:
        total = 0
        for axis in map(sparsity.DimMetadata, self._range(sparsity.DimMetadataLength())):
            lists = (axis.ArraySegments(), axis.ArraySegmentsType()), (axis.ArrayIndices(), axis.ArrayIndicesType())
            for table, kind in lists:
                if table and (field := table.Offset(_FIRST_SLOT)):
                    total += table.VectorLen(field) * _INDEX_BYTES[kind]
        if total > self._size:
            raise Damaged("a sparse tensor has more indices than the file holds")
        return total

    def _stored(self, index: int) -> Any:
        """A buffer's contents, if it has any, as a view of the mapped file. Fails if the file ends too soon."""
        if not index:  # buffer 0 is always empty
            return None
        if index >= self._root.BuffersLength():
            raise Damaged("it refers to a buffer that it lacks")
        buffer = self._root.Buffers(index)
        if buffer.DataLength():
            return buffer.DataAsNumpy()
        # Past 2 GB, the contents follow the flatbuffer.
        is_outside = buffer.Offset() > 1 and buffer.Size()
        return np.frombuffer(buffer._tab.Bytes, np.uint8, buffer.Size(), buffer.Offset()) if is_outside else None
