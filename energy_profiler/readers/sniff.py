"""Tell what a file is from its content."""

import os
from enum import Enum, auto
from pathlib import Path
from typing import BinaryIO

from energy_profiler.ir.stored import is_graph_file
from energy_profiler.readers import foreign
from energy_profiler.readers.foreign import Foreign
from energy_profiler.readers.request import FETCH_IT

# The first pickle of the pre-1.6 format holds this number, in binary or as text.
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_LEGACY_MARKS = (_LEGACY_MAGIC.to_bytes(10, "little"), str(_LEGACY_MAGIC).encode())
# The fields of ONNX's ModelProto, as protobuf tags: two integers, and those that have a length.
_ONNX_VERSION, _ONNX_GRAPH = 1 << 3, 7 << 3 | 2
_ONNX_TAGS = {_ONNX_VERSION, 5 << 3, *(field << 3 | 2 for field in (2, 3, 4, 6, 7, 8, 14, 20, 25, 26))}
_MOST_ONNX_FIELDS = 100_000


class Kind(Enum):
    TORCH_ZIP = auto()
    TORCH_LEGACY = auto()
    TORCHSCRIPT = auto()
    PT2 = auto()
    SAFETENSORS = auto()
    ONNX = auto()
    TFLITE = auto()
    GGUF = auto()
    GRAPH = auto()
    PLAIN_PICKLE = auto()
    PYTHON = auto()
    FOLDER = auto()
    JSON = auto()
    ARCHIVE = auto()
    LFS_POINTER = auto()
    WEB_PAGE = auto()
    EMPTY = auto()
    TRUNCATED = auto()
    STREAM = auto()
    UNKNOWN = auto()


REFUSALS = {
    Kind.PYTHON: "is Python source; add the name of the model in it, as in file.py:name",
    Kind.ARCHIVE: "is an archive; unpack it and name the model file in it",
    Kind.LFS_POINTER: "is a git-LFS pointer, not the model itself; run git lfs pull",
    Kind.WEB_PAGE: "is a web page (HTML or XML), not a model; download the file again from its direct link",
    Kind.EMPTY: f"is empty; {FETCH_IT}",
    Kind.TRUNCATED: f"is truncated or damaged; {FETCH_IT}",
    Kind.STREAM: "is a pipe or a device; save the model to a file and name that",
    Kind.UNKNOWN: "is not a model file; give a PyTorch, safetensors, ONNX or TFLite file, or file.py:name",
}


def refusal(kind: Kind | Foreign) -> str | None:
    return kind.refusal if isinstance(kind, Foreign) else REFUSALS.get(kind)


def sniff(path: Path) -> Kind | Foreign:
    kind = _by_content(path)
    if kind is Kind.FOLDER:
        names = [entry.name for entry in path.iterdir()]
        is_ours = any(name.startswith("pytorch_model") or name.endswith((".safetensors", ".onnx")) for name in names)
        return kind if is_ours else foreign.by_members(names) or foreign.by_suffix(path) or kind
    # Other protobuf formats start as an ONNX file does.
    if kind in (Kind.UNKNOWN, Kind.TRUNCATED):
        return foreign.by_members([path.name]) or foreign.by_suffix(path) or kind
    return kind


def _by_content(path: Path) -> Kind | Foreign:
    if path.is_dir():
        return Kind.FOLDER
    size = path.stat().st_size
    if not path.is_file():
        return Kind.STREAM
    with path.open("rb") as file:
        head = file.read(512)
    if not head:
        return Kind.EMPTY
    if is_graph_file(head):
        return Kind.GRAPH
    if head.startswith(b"GGUF"):
        return Kind.GGUF
    if head.startswith(b"PK\x03\x04"):
        return _sniff_zip(path)
    if any(mark in head[:32] for mark in _LEGACY_MARKS):
        return Kind.TORCH_LEGACY
    if head[8:9] == b"{" and (header_size := int.from_bytes(head[:8], "little")) < 2**32:
        return Kind.SAFETENSORS if 8 + header_size <= size else Kind.TRUNCATED
    if head[4:8] == b"TFL3":
        return Kind.TFLITE
    if other := foreign.by_head(head):
        return other
    if head.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ")) or head[257:262] == b"ustar":
        return Kind.ARCHIVE
    if head.startswith((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")):
        return Kind.PLAIN_PICKLE
    if kind := _sniff_onnx(path, size):
        return kind
    text = head.decode("utf-8-sig", errors="replace").lstrip().lower()
    if text.startswith("version https://git-lfs"):
        return Kind.LFS_POINTER
    if text.startswith("<") and b"\0" not in head:
        return Kind.WEB_PAGE
    if text.startswith("{"):
        return Kind.JSON
    return Kind.PYTHON if path.suffix.lower() == ".py" else Kind.UNKNOWN


def _sniff_onnx(path: Path, size: int) -> Kind | None:
    """Protobuf has no signature and its fields come in any order, so step over them."""
    tags: list[int] = []
    with path.open("rb") as file:
        while file.tell() < size and len(tags) < _MOST_ONNX_FIELDS:
            tag = _varint(file)
            if tag < 8 or tag & 7 not in (0, 2):
                break
            tags.append(tag)
            value = _varint(file)
            if tag & 7:
                file.seek(min(value, size), os.SEEK_CUR)
        whole = file.tell() == size
    if _ONNX_GRAPH in tags and (whole or _ONNX_VERSION in tags) and tags[0] in _ONNX_TAGS:
        return Kind.ONNX
    return Kind.TRUNCATED if tags[:1] == [_ONNX_VERSION] and _ONNX_TAGS.issuperset(tags) else None


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = int.from_bytes(file.read(1))
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value


def _sniff_zip(path: Path) -> Kind | Foreign:
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return Kind.TRUNCATED
    records = {name.partition("/")[2] for name in names}  # torch puts them all in one folder
    if "archive_format" in records or "serialized_exported_program.json" in names:
        return Kind.PT2
    if "constants.pkl" in records:
        return Kind.TORCHSCRIPT
    if "data.pkl" in records:
        return Kind.TORCH_ZIP
    return foreign.by_members(names) or Kind.ARCHIVE
