"""Where a text table will be shown."""

import os
import sys
from contextlib import suppress

from msgspec import Struct


class Screen(Struct, frozen=True):
    width: int = 80
    colour: bool = False
    ascii_only: bool = False


PLAIN = Screen()


def of_stdout() -> Screen:
    """By the conventions that rich follows. Its Console takes a quarter of a quick command's time to import."""
    is_terminal, forced = sys.stdout.isatty(), os.environ.get("FORCE_COLOR")
    takes_codes = {"0": False, "1": True}.get(
        os.environ.get("TTY_COMPATIBLE", ""), is_terminal if forced is None else bool(forced)
    )
    colour = (
        takes_codes and not os.environ.get("NO_COLOR") and os.environ.get("TERM", "").lower() not in ("dumb", "unknown")
    )
    if colour and sys.platform == "win32":
        from rich.console import detect_legacy_windows

        colour = not detect_legacy_windows()
    encoding = (getattr(sys.stdout, "encoding", None) or "utf-8").lower()
    return Screen(_columns() if is_terminal else PLAIN.width, colour, not encoding.startswith("utf"))


def _columns() -> int:
    if (given := os.environ.get("COLUMNS", "")).isdecimal() and int(given):
        return int(given)
    with suppress(OSError):
        return os.get_terminal_size(sys.stdout.fileno()).columns or PLAIN.width
    return PLAIN.width
