"""Fingerprints of library architectures, and the file that holds them."""

import hashlib
from collections.abc import Iterable
from importlib.resources import files

import msgspec
from msgspec import Struct

from energy_profiler.ir.graph import Shape
from energy_profiler.readers.weights.keys import AUXILIARY, Shapes

FILE = files("energy_profiler.readers.weights") / "index.json"


class Cost(Struct, frozen=True, array_like=True):
    """One inference without the classifier, at the architecture's own input size."""

    digest: str  # of every operator and the input; equal digests mean equal costs
    macs: int
    input: Shape


class Entry(Struct, frozen=True, array_like=True, omit_defaults=True):
    spec: str
    fingerprint: str
    stem: str  # the weight whose input channels the fingerprint leaves out
    loose: tuple[str, ...]  # the layers and tied weights that it leaves out altogether
    # Kept where fingerprints collide:
    cost: Cost | None = None
    layers: str | None = None  # a digest of the names of all layers, also those without weights


class Index(Struct):
    versions: dict[str, str]
    entries: list[Entry]


def load() -> Index:
    return msgspec.json.decode(FILE.read_bytes(), type=Index)


def digest(lines: Iterable[str]) -> str:
    text = "\n".join(sorted(lines))
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()


def fingerprint(shapes: Shapes, stem: str, loose: tuple[str, ...]) -> str:
    fixed = {key: shapes[key][0] for key in _fixed(shapes, loose)}
    return digest(f"{key} {shape[:1] + shape[2:] if key == stem else shape}" for key, shape in fixed.items())


def layers_digest(names: Iterable[str], loose: tuple[str, ...]) -> str:
    return digest(set(_fixed(names, loose)) - {""})


def _fixed(names: Iterable[str], loose: tuple[str, ...]) -> list[str]:
    left_out = tuple(f"{name}." for name in loose)
    return [name for name in names if not f"{name}.".startswith(left_out) and not AUXILIARY.match(f"{name}.")]
