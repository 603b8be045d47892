"""Reads quantities as people type them: ``150 µJ``, ``512KiB``, ``30M``, ``2000mAh``."""

import re
from functools import cache
from typing import NamedTuple

from energy_profiler.errors import ProfileError

_PREFIXES = {
    "pico p": 1e-12,
    "nano n": 1e-9,
    "micro u µ μ": 1e-6,
    "milli m": 1e-3,
    "kilo k K": 1e3,
    "mega M": 1e6,
    "giga G": 1e9,
    "tera T": 1e12,
    "kibi Ki ki": 2**10,
    "mebi Mi": 2**20,
    "gibi Gi": 2**30,
}
# On a small device, M before a physical unit is a slip for m, and m before bytes or counts is a slip for M.
_PHYSICAL = ("pico", "nano", "micro", "milli", "kilo")
_DIGITAL = ("kilo", "mega", "giga", "tera", "kibi", "mebi", "gibi")


class _Kind(NamedTuple):
    example: str
    prefixes: tuple[str, ...]
    units: dict[str, float]  # each one's spellings, and its size
    over_time: str | None = None  # the kind of which this is a rate, as in 6/min or kbit/s


_KINDS = {
    "joule": _Kind("an energy, such as 150uJ", _PHYSICAL, {"J joule": 1, "Wh watt_hour": 3600}),
    "second": _Kind(
        "a time, such as 20ms",
        _PHYSICAL,
        {"s sec second": 1, "min minute": 60, "h hr hour": 3600, "d day": 86_400, "week": 604_800},
    ),
    "duration": _Kind(
        "a length of time, such as 30days or 1year",
        (),
        {"s sec second": 1, "min minute": 60, "h hr hour": 3600, "d day": 86_400, "w wk week": 604_800}
        | {"mo month": 2_629_800, "y yr year": 31_557_600},
    ),
    "byte": _Kind("a size, such as 512KiB", _DIGITAL, {"B byte": 1, "bit": 1 / 8}),
    "count": _Kind("a count, such as 30M", _DIGITAL, {"MAC mac param op count": 1}),
    "watt": _Kind("a power, such as 10uW", _PHYSICAL, {"W watt": 1}, "joule"),
    "volt": _Kind("a voltage, such as 3.7V", _PHYSICAL, {"V volt": 1}),
    "ampere": _Kind("a current, such as 3uA", _PHYSICAL, {"A ampere": 1}, "coulomb"),
    "coulomb": _Kind("a charge, such as 2000mAh", _PHYSICAL, {"Ah ampere_hour": 3600}),
    "hertz": _Kind("a rate, such as 2Hz or 6/min", _PHYSICAL, {"Hz hertz fps": 1}, "count"),
    "speed": _Kind("tokens a second, such as 5", (), {}, "count"),
    "bits_a_second": _Kind("a bit rate, such as 250kbps", _DIGITAL, {"bps": 1}, "byte"),
}
_BARE = {
    "speed": {"": 1.0},
    # As datasheets and linker scripts write a memory's size.
    "byte": {"": 1.0}
    | {letter + i: 1024.0**n for n, both in enumerate(("Kk", "M", "G"), 1) for letter in both for i in ("", "i")},
    "count": {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12},
}
_LARGEST = 1e30  # so that products and ratios of amounts stay finite
_TYPED = re.compile(r"(\d{1,3}(?:[, _]\d{3})+|\d+|(?=\.\d))(\.\d*)?([eE][-+]?\d{1,3})?\s*([^\W\d]*(?:/[^\W\d]+)?)")


def parse_quantity(text: str, unit: str) -> float:
    """The amount in ``unit``, a key of _KINDS. Only bytes, counts and zero may be bare numbers."""
    amount = try_quantity(text, unit)
    if amount is None:
        raise ProfileError(f"cannot read {text!r}; give {_KINDS[unit].example}")
    return amount


def try_quantity(text: str, unit: str) -> float | None:
    """None if the text is no amount of this kind. One that is right but for its capitals is an error."""
    match = _TYPED.fullmatch(" ".join(text.split())[:100])
    if not match:
        return None
    whole, fraction, exponent, typed = match.groups("")
    if "," in whole and (whole.startswith("0") or (whole.count(",") == 1 and not fraction and typed)):
        return None  # 1,500 mJ could be one and a half
    amount = float(re.sub("[, _]", "", whole) + fraction + exponent)
    if not (amount or typed):
        return 0.0
    if (scale := _scale(typed, unit)) is None:
        if meant := _with_right_capitals(typed, unit):
            raise ProfileError(
                f"cannot read {text!r}; did you mean {match[0].removesuffix(typed)}{meant}? "
                "Capitals matter in a unit: m is milli and M is mega"
            )
        return None
    amount *= scale
    return amount if amount == 0 or 1 / _LARGEST <= amount <= _LARGEST else None


def _scale(typed: str, unit: str) -> float | None:
    amount, slash, time = typed.partition("/")
    if not slash:
        return _spellings(unit).get(typed)
    if not (kind := _KINDS[unit].over_time) or not (amount or kind == "count"):
        return None
    above, below = _spellings(kind).get(amount), _spellings("second").get(time)
    return above and below and above * (8 if kind == "byte" else 1) / below


def _with_right_capitals(typed: str, unit: str) -> str | None:
    def nearest(part: str, kind: str | None) -> str:
        known = _spellings(kind) if kind else {}
        return part if part in known else next((each for each in known if each.lower() == part.lower()), part)

    amount, slash, time = typed.partition("/")
    meant = f"{nearest(amount, _KINDS[unit].over_time)}/{nearest(time, 'second')}" if slash else nearest(typed, unit)
    return meant if _scale(meant, unit) else None


@cache
def _spellings(unit: str) -> dict[str, float]:
    kind = _KINDS[unit]
    prefixes = {"": 1.0}
    for spellings, factor in _PREFIXES.items():
        word, *symbols = spellings.split()
        if word in kind.prefixes:
            prefixes |= dict.fromkeys((word, *symbols), factor)
        elif word in _DIGITAL:  # megajoule, written out, is no slip
            prefixes[word] = factor
    return _BARE.get(unit, {}) | {
        prefix + name + plural: factor * size
        for names, size in kind.units.items()
        for name in names.split()
        for plural in (("", "s") if len(name) > 1 else ("",))
        for prefix, factor in prefixes.items()
    }
