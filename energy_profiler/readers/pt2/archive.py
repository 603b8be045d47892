"""Take the JSON out of a .pt2 archive. Its pickles are never read, nor any tensor of more than one number."""

import re
import struct
import zipfile
from pathlib import Path

import msgspec

from energy_profiler.errors import ProfileError
from energy_profiler.readers.pt2.schema import NEWEST_MAJOR, Payload, Payloads, Program, Versioned

MAX_UNPACKED = 256 * 2**20

_OLDER_LAYOUT = "serialized_exported_program.json"
_PROGRAM = re.compile(r"([^/]*)/models/([^/]*)\.json")
_FORMATS = {1: "<B", 2: "<b", 3: "<h", 4: "<i", 5: "<q", 6: "<e", 7: "<f", 8: "<d"}  # by dtype
_BARE_FLOAT = re.compile(rb'("as_float": )(-?Infinity|NaN)')  # Python writes these, and JSON has none


def read_archive(path: Path) -> tuple[Program, dict[str, Payload] | None, dict[str, float]]:
    """The program; and if the archive says so outside a pickle, where each weight is stored, and its lone numbers."""
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if _OLDER_LAYOUT in names:
            return _program(_unpack(archive, _OLDER_LAYOUT)), None, {}
        found = [match for match in map(_PROGRAM.fullmatch, names) if match]
        if len(found) != 1:
            what = f"{len(found)} exported programs" if found else "no exported program, at most compiled code"
            raise ProfileError(f"holds {what}; save the one to profile with torch.export.save")
        program = _program(_unpack(archive, found[0][0]))
        config = "{}/data/weights/{}_weights_config.json".format(*found[0].groups())
        if config not in names:
            return program, None, {}
        payloads = msgspec.json.decode(_unpack(archive, config), type=Payloads).config
        # A model on the meta device has one empty file for all its weights.
        sizes = {entry.filename.rpartition("/")[2]: entry.file_size for entry in archive.infolist()}
        numbers = _lone_numbers(archive, config, payloads)
        if (constants := "{}/data/constants/{}_constants_config.json".format(*found[0].groups())) in names:
            numbers |= _lone_numbers(
                archive, constants, msgspec.json.decode(_unpack(archive, constants), type=Payloads).config
            )
        return program, payloads if any(sizes.get(one.path_name) for one in payloads.values()) else None, numbers


def _lone_numbers(archive: zipfile.ZipFile, config: str, payloads: dict[str, Payload]) -> dict[str, float]:
    """Limits and widths are kept in buffers of one number. Batch normalisation's counters are spared."""
    numbers = {}
    for name, payload in payloads.items():
        meta = payload.tensor_meta
        if payload.is_param or payload.use_pickle or name.endswith("num_batches_tracked") or not meta:
            continue
        entry = archive.NameToInfo.get(f"{config.rpartition('/')[0]}/{payload.path_name}")
        if entry and (code := _FORMATS.get(meta.dtype)) and entry.file_size == struct.calcsize(code):
            numbers[name] = float(*struct.unpack(code, _unpack(archive, entry.filename)))
    return numbers


def _unpack(archive: zipfile.ZipFile, name: str) -> bytes:
    entry = archive.getinfo(name)
    if entry.file_size > MAX_UNPACKED:
        raise ProfileError(
            f"has a graph that unpacks to more than {MAX_UNPACKED >> 20} MiB, which is the limit; "
            "export a part of the model"
        )
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others unpack without a bound
        raise ProfileError("is compressed in a way that PyTorch does not read; save it with torch.export.save")
    with archive.open(entry) as file:
        return file.read(entry.file_size)


def _program(text: bytes) -> Program:
    text = _BARE_FLOAT.sub(rb'\1"\2"', text)
    major = msgspec.json.decode(text, type=Versioned).schema_version.major
    if major > NEWEST_MAJOR:
        raise ProfileError(f"has export schema {major}, newer than {NEWEST_MAJOR}; update energy-profiler")
    return msgspec.json.decode(text, type=Program)
