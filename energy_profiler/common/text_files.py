"""Reads text and TOML files, within a limit on their size."""

import re
import tomllib
from pathlib import Path
from typing import Any

from energy_profiler.errors import ProfileError, first_line, why_unreadable

MAX_CHARACTERS = 2**20
# tomllib's time and memory grow with the square of a dotted key's length.
_DEEP_KEY = re.compile(r"""(?:^|[{,])[ \t\[]*+(?:(?:[\w \t-]|"[^"\n]*+"|'[^'\n]*+')++\.){100}""", re.MULTILINE)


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
