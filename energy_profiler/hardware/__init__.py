"""Hardware profiles: a TOML file of prices, validated and converted to SI units."""

import os
import re
import tomllib
from collections.abc import Iterable
from functools import cache
from importlib import resources
from pathlib import Path
from reprlib import repr as brief
from typing import Any

from energy_profiler.errors import ProfileError, first_line, why_unreadable
from energy_profiler.hardware.build import MULS_PER_SPECIAL, build
from energy_profiler.hardware.table import Table, one_line, suggest
from energy_profiler.hardware.target import Figure, Hardware, PerOperation

__all__ = [
    "MULS_PER_SPECIAL",
    "Figure",
    "Hardware",
    "PerOperation",
    "expand_targets",
    "load_facts",
    "load_hardware",
    "read_text",
    "read_toml",
    "shipped_ids",
    "with_line_ends_of",
]

MAX_CHARACTERS = 2**20
# tomllib's time and memory grow with the square of a dotted key's length.
_DEEP_KEY = re.compile(r"""(?:^|[{,])[ \t\[]*+(?:(?:[\w \t-]|"[^"\n]*+"|'[^'\n]*+')++\.){100}""", re.MULTILINE)
try:
    _SHIPPED = Path(str(resources.files("energy_profiler.hardware_profiles")))
except ModuleNotFoundError:  # Python was started in a clone, whose source comes before any installed copy
    _SHIPPED = Path(__file__).parents[2] / "hardware_profiles"


@cache
def shipped_ids() -> list[str]:
    names = os.listdir(_SHIPPED)  # noqa: PTH208 (making a Path of each takes longer than listing them)
    return sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml"))


def expand_targets(specs: Iterable[Any]) -> list[Any]:
    """Each target once, with ``all`` standing for every shipped one."""
    return list(dict.fromkeys(one for spec in specs for one in (shipped_ids() if spec == "all" else [spec])))


def load_hardware(spec: str | os.PathLike[str]) -> Hardware:
    """A shipped profile by its id, or the user's own by its path."""
    if isinstance(spec, str):
        wanted, ids = spec.strip().lower(), shipped_ids()
        if wanted in ids:
            return _load_shipped(wanted)
        if not (wanted.endswith(".toml") or Path(spec).name != spec or os.path.isfile(spec)):  # noqa: PTH113
            raise ProfileError(
                f"unknown hardware {brief(spec)}; {suggest(wanted, ids)}"
                "use an id from energy-profile hardware, such as 45nm, 7nm or rpi4, or the path of a .toml profile"
            )
    return _load_file(Path(os.path.expanduser(spec)))  # noqa: PTH111 (pathlib's raises for an unknown user)


@cache
def _load_shipped(hardware_id: str) -> Hardware:
    return _load_file(_SHIPPED / f"{hardware_id}.toml")


def load_facts(path: Path) -> Hardware:
    """What a profile that is about to be calibrated already says, if it exists."""
    return _load_file(path, whole=False) if path.exists() else build(path.stem, Table({}), whole=False)


def _load_file(path: Path, whole: bool = True) -> Hardware:
    try:
        return build(path.stem, Table(read_toml(path)), whole)
    except ProfileError as error:
        raise ProfileError(one_line(f"hardware profile {path}: {error}")) from None


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8") as file:
            text = file.read(MAX_CHARACTERS + 2).removeprefix("\N{BYTE ORDER MARK}")
    except UnicodeDecodeError:
        raise ProfileError("it is not UTF-8 text; save it as UTF-8") from None
    except (OSError, ValueError) as error:
        raise ProfileError(f"{why_unreadable(error)}; check the path") from None
    if len(text) > MAX_CHARACTERS:
        raise ProfileError("it is larger than the limit of 1 MiB; check that this is the right file")
    return text


def with_line_ends_of(path: Path, text: str) -> str:
    """``text``, which is to replace the file, with the line ends that the file has."""
    return re.sub(r"\r?\n", "\r\n", text) if path.is_file() and b"\r\n" in path.read_bytes() else text


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    if _DEEP_KEY.search(text):
        raise ProfileError("it has a key of over 100 parts, which is the limit; check that this is the right file")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        # Quoting the line shows up what an editor hides, such as a no-break space.
        place = re.search(r"\(at line (\d+), column \d+\)$", str(error))
        culprit = repr(text.split("\n")[int(place[1]) - 1][:80]) if place else "it"
        raise ProfileError(f"it is not valid TOML: {first_line(error)}; correct {culprit}") from None
