"""The rows of a sweep that no other row on the same target beats."""

from collections.abc import Sequence
from operator import ge
from typing import Any, NamedTuple, get_args

from msgspec.structs import fields

from energy_profiler.ir.doubts import is_whole
from energy_profiler.ir.work import PRODUCTS
from energy_profiler.report import Generation, Totals

# Each column's name and type. A figure may also be None.
FIGURES: dict[str, type] = {
    **{field.name: float if float in (field.type, *get_args(field.type)) else int for field in fields(Totals)},
    "fits": bool,
    "latency_low_s": float,
    "latency_high_s": float,
}
COLUMNS: dict[str, type] = {
    **dict.fromkeys(("model", "input", "what_if", "hardware"), str),
    "accuracy": float,
    "pareto": bool,
    **FIGURES,
    **dict.fromkeys(("model_dtype", "deployed_dtype", "input_source", "architecture", "guessed"), str),
    "batch": int,
    **dict.fromkeys(("uncounted", "cautions", "doubts", "unsupported", "error"), str),
}

STANDING: dict[str, type] = {"standing": str, "standing_why": str, "shortfall": float}
REQUEST: dict[str, type] = {field.name: int if field.type is int else float for field in fields(Generation)}
# The columns that a language model's request, a battery and limits add.
ANSWERS: dict[str, type] = {**REQUEST, "battery_life_s": float, **STANDING, "largest": bool}

# At the same widths, mean bits still differ between two sizes, by the share of the layers that stay wide.
_SAME_BITS = 0.75

# One model, at one input, with one what-if, on one target. It has the COLUMNS, and may have more for a layout.
Row = dict[str, Any]


class Contest(NamedTuple):
    """One target's rows, and the two columns on which they compete."""

    hardware: str
    rows: list[Row]
    cost: str
    merit: str  # more accuracy is better; so is less RAM

    @property
    def entrants(self) -> list[Row]:
        return [row for row in self.rows if row[self.cost] is not None and row[self.merit] is not None]

    @property
    def doubted(self) -> list[Row]:
        """The rows whose figures cannot be held against the others'. A premise that all share does no harm."""
        whole = [codes for codes in map(_whole_codes, self.rows) if codes is not None]
        shared = set.intersection(*whole) if whole else set()
        return [row for row in self.rows if _whole_codes(row) != shared]

    def rank(self, row: Row) -> tuple[float, float]:
        return row[self.cost], -row["accuracy"] if self.merit == "accuracy" else row[self.merit]


def doubt_codes(row: Row) -> list[str]:
    return str(row.get("doubts") or "").split()


def _whole_codes(row: Row) -> set[str] | None:
    """The codes of the row's doubts, or None if its count may not be whole."""
    codes = doubt_codes(row)
    return set(codes) if is_whole(codes) and not row.get("uncounted") else None


def contests(rows: Sequence[Row]) -> list[Contest]:
    merit = "accuracy" if any(row["accuracy"] is not None for row in rows) else "peak_ram_bytes"
    targets: dict[str, list[Row]] = {}
    for row in rows:
        if not row["error"]:
            targets.setdefault(row["hardware"], []).append(row)
    return [Contest(target, group, _cost(group), merit) for target, group in targets.items()]


def _cost(rows: Sequence[Row]) -> str:
    """The column that the user ranks on, or else the best that the target gives."""
    wanted = (rows[0].get("rank"), "energy_j", "latency_s", "flops")
    return next(column for column in wanted if column and all(row[column] is not None for row in rows))


def columns_of(rows: Sequence[Row]) -> dict[str, type]:
    return COLUMNS | {name: kind for name, kind in ANSWERS.items() if any(name in row for row in rows)}


def is_shortlisted(row: Row) -> bool:
    return row.get("standing") in ("meets", "marginal")


def mark_largest(rows: Sequence[Row]) -> None:
    """Those that pass, where no other that passes as surely has as many parameters, terms and bits, and more of one."""

    def size(row: Row) -> tuple[float, ...]:
        terms = sum(row[kind] for kind in PRODUCTS)
        return row["params"], terms, row["standing"] == "meets", round(row["bops"] / max(terms, 1))

    def beats(other: tuple[float, ...], own: tuple[float, ...]) -> bool:
        slack = 1 if other[:2] == own[:2] else _SAME_BITS
        return other != own and all(map(ge, other, (*own[:3], own[3] * slack)))

    for row in rows:
        row["largest"] = False
    for contest in contests(rows):
        passing = [(row, size(row)) for row in contest.rows if is_shortlisted(row)]
        for row, own in passing:
            row["largest"] = not any(beats(other, own) for _, other in passing)


def mark_fronts(rows: Sequence[Row]) -> None:
    """Equal rows share a place. One that is doubted, misses a limit or does not fit is no choice, and beats none."""
    for contest in contests(rows):
        best, doubted = None, set(map(id, contest.doubted))
        choices = (row for row in contest.entrants if row["fits"] is not False and id(row) not in doubted)
        choices = (row for row in choices if "standing" not in row or is_shortlisted(row))
        for row in sorted(choices, key=contest.rank):
            rank = contest.rank(row)
            if best is None or rank == best or rank[1] < best[1]:
                row["pareto"], best = True, rank
