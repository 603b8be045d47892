"""A sweep under limits: the largest variants that pass, and the nearest misses."""

from collections.abc import Sequence

from energy_profiler.render.document import Document, Fact, Facts, Notes, Remark
from energy_profiler.render.views.boards_layout import by_reason
from energy_profiler.render.views.sweep_table import changes_text, input_text, table
from energy_profiler.report.pareto import Contest, Row, is_shortlisted
from energy_profiler.report.shortlist import near_misses

_NEAR_MISSES = 3


def digest(each: Sequence[Contest], facts: list[Fact], notes: dict[str, int]) -> Document:
    """Many targets under limits: one row for each that runs a variant, and what stops the others."""
    rows = [row for contest in each for row in contest.rows]
    largest = [found[0] for contest in each if (found := _largest_first(contest.rows))]
    failing = [contest for contest in each if not any(map(is_shortlisted, contest.rows))]
    unknown = {c.hardware: r["standing_why"] for c in failing for r in c.rows if r["standing"] == "unknown"}
    nearest = [row for c in failing if c.hardware not in unknown for row in _near_misses(c.rows, False)[:1]]
    near = _near_misses(nearest, bool(largest))
    told = {*unknown, *(row["hardware"] for row in near)}
    groups = {
        "Near misses": [f"{row['hardware']}, {_described(row, rows)}" for row in near],
        "Cannot tell": by_reason(unknown),
        "Further off, or cannot run it": [", ".join(c.hardware for c in failing if c.hardware not in told)],
    }
    count = f"{len(largest) or 'none'} of {len(each)} targets run a variant"
    remark = "The table has the largest variant on each. For all that pass on a target, give it alone to --hw."
    listed: Document = [table(Contest("", largest, "flops", ""), notes), Remark(remark)] if largest else []
    return [
        Facts([Fact("Within limits", count, alarming=not largest), *facts]),
        *listed,
        *(Notes(title, texts) for title, texts in groups.items() if any(texts)),
    ]


def shortlist(contest: Contest) -> tuple[list[Row], list[Fact]]:
    """The rows that pass, and in words the largest of them and the nearest misses."""
    rows, passing = contest.rows, list(filter(is_shortlisted, contest.rows))
    near = _near_misses(rows, bool(passing))[:_NEAR_MISSES]
    facts = [Fact("Within limits", f"{len(passing) or 'none'} of {len(rows)}", alarming=not passing)]
    facts += [Fact("Largest", _described(row, rows)) for row in _largest_first(rows)]
    facts += [Fact("Near miss", _described(row, rows)) for row in near]
    stopped = dict.fromkeys(row["standing_why"] for row in rows if not (is_shortlisted(row) or row["shortfall"]))
    facts += [Fact("Left out", why, alarming=True) for why in list(stopped)[:_NEAR_MISSES]]
    if not passing:  # there is no table to carry the notes, which may say why
        facts += [Fact("Caution", text) for text in dict.fromkeys(text for row in near for text in row["notes"])]
    return passing, facts


def _largest_first(rows: Sequence[Row]) -> list[Row]:
    return sorted((row for row in rows if row["largest"]), key=lambda row: -row["flops"])


def _near_misses(rows: Sequence[Row], any_passes: bool) -> list[Row]:
    missing = [(row["shortfall"], row) for row in rows if row["standing"] == "misses" and row["shortfall"]]
    return near_misses(missing, any_passes)


def _described(row: Row, among: Sequence[Row]) -> str:
    name = f"{row['model']} " if any(other["model"] != row["model"] for other in among) else ""
    name += (changes_text(row) or "as it is") + ("" if row.get("prompt_tokens") else f" at {input_text(row)}")
    return ": ".join(filter(None, (name, row["standing_why"])))
