"""One of a paper's tables, as figures that can be set side by side."""

from collections.abc import Sequence
from decimal import Decimal

from msgspec import Struct


class Unit(Struct, frozen=True):
    """How a paper writes a quantity."""

    shown: str
    si: str
    scale: Decimal  # SI units in one of these
    whole: bool = False

    def read(self, printed: str) -> float:
        value = Decimal(printed) * self.scale
        return round(value) if self.whole else float(value)


MIB = Unit("MiB", "B", Decimal(2**20), whole=True)
GIGA = Unit("G", "count", Decimal("1e9"), whole=True)
MILLIJOULES = Unit("mJ", "J", Decimal("1e-3"))
SECONDS = Unit("s", "s", Decimal(1))
PERCENT = Unit("%", "fraction", Decimal("0.01"))
TIMES = Unit("×", "ratio", Decimal(1))


class Figure(Struct, frozen=True):
    """``printed`` keeps the paper's digits and unit. The other two values are in SI units."""

    model: str
    quantity: str
    unit: Unit
    printed: str | None = None
    recomputed: float | None = None  # from the paper's own counts
    counted: float | None = None
    reason: str = ""
    decimals: int = 3

    @property
    def printed_value(self) -> float | None:
        return None if self.printed is None else self.unit.read(self.printed)


class Comparison(Struct, frozen=True):
    title: str
    source: str
    method: str
    figures: Sequence[Figure]
    quoted: Sequence[Figure]  # accuracies and timings, which only the paper's images and computer could give
    finding: str
    missing: str | None = None  # why some figures were not counted, and the remedy


def accuracy(model: str, printed: str) -> Figure:
    return Figure(model, "accuracy", PERCENT, printed)


def saving(before: float | None, after: float | None) -> float | None:
    return None if before is None or after is None else 1 - after / before
