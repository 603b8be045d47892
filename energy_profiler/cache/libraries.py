"""Every module that was loaded when a model was traced. One that is edited in place keeps its version number."""

import hashlib
import sys
from functools import cache
from types import ModuleType

import msgspec

from energy_profiler.common import process
from energy_profiler.common.stamps import Stamp, stamp

_MARGIN_NS = 10**9  # for the imports before our clock was read, and for coarse file times


class Libraries(msgspec.Struct, frozen=True):
    files: list[str]
    stamps: str

    def are_unchanged(self) -> bool:
        return self.stamps == _stamps(self.files)

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def decode(cls, content: bytes) -> "Libraries":
        return msgspec.json.decode(content, type=cls)


def loaded_libraries() -> Libraries | None:
    """None if one has changed since the process began, for the version that ran is then unknown."""
    # Asking a lazy module for an attribute in the usual way would load it.
    modules = (each for each in list(sys.modules.values()) if issubclass(type(each), ModuleType))
    named = (object.__getattribute__(module, "__dict__").get("__file__") for module in modules)
    files = sorted({file for file in named if isinstance(file, str)})
    stamps = filter(None, map(_stamp, files))
    if any(max(each.modified_ns, each.changed_ns) > process.started_ns - _MARGIN_NS for each in stamps):
        return None
    return Libraries(files, _stamps(files))


def _stamps(files: list[str]) -> str:
    return hashlib.sha256(msgspec.json.encode(list(map(_stamp, files)))).hexdigest()


@cache
def _stamp(file: str) -> Stamp | None:
    try:
        return stamp(file)
    except OSError:  # a module may name a file that never was
        return None
