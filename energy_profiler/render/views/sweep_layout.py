"""Many candidates in one table, with each target's Pareto front."""

import json
from collections.abc import Callable, Sequence
from functools import partial

from energy_profiler.common import units
from energy_profiler.render.document import (
    Axis,
    Cell,
    Column,
    Count,
    Document,
    Fact,
    Facts,
    Heading,
    Notes,
    Point,
    Remark,
    Scatter,
    Series,
    Table,
)
from energy_profiler.render.formats import Subject
from energy_profiler.render.views.generation_facts import request_fact, without_request
from energy_profiler.render.views.headline import batch_facts
from energy_profiler.report import SCHEMA
from energy_profiler.report.metrics import BY_FIELD, OF_REQUEST, TERMS
from energy_profiler.report.pareto import Contest, Row, columns_of, contests, doubt_codes, is_shortlisted
from energy_profiler.report.shortlist import near_misses

_SYMBOLS = {"joule": "J", "second": "s", "byte": "B", "count": ""}
_AXES = {
    **{field: (metric.title, _SYMBOLS[metric.unit]) for field, metric in BY_FIELD.items()},
    "energy_j": ("Energy", "J"),
    "latency_s": ("Latency", "s"),
    "flops": ("Operations", ""),
    "accuracy": ("Accuracy", ""),
    "peak_ram_bytes": ("Peak RAM", "B"),
}
_ALWAYS_SHOWN = ("energy_j", "latency_s", "flash_bytes", "peak_ram_bytes")
_IDENTITY = ("model", "input", "what_if", "hardware")
_LOG_SPREAD = 30
_NEAR_MISSES = 3
NOT_PREDICTED = "Accuracy is not predicted: a what-if has none unless you supply it."


def subject(rows: Sequence[Row], interrupted: bool) -> Subject:
    def records() -> list[Row]:
        columns = columns_of(rows)
        return [{key: row.get(key) for key in columns} for row in rows]

    return Subject(lambda: layout(rows, interrupted), lambda: _data(rows, interrupted), records)


def layout(rows: Sequence[Row], interrupted: bool) -> Document:
    models, targets = (len({row[key] for row in rows}) for key in ("model", "hardware"))
    document: Document = [Heading(f"Sweep of {units.plural(models, 'model')} on {units.plural(targets, 'target')}")]
    if warnings := cautions(rows, interrupted):
        document.append(Facts([Fact("WARNING", text, alarming=True) for text in warnings]))
    notes: dict[str, int] = {}
    for contest in contests(rows):
        shown, answer = _shortlist(contest) if "largest" in contest.rows[0] else (contest.rows, [])
        document += [Heading(f"On {contest.hardware}"), Facts(answer + _facts(contest))]
        document += [scatter(contest)] if contest.entrants else []
        document += [_table(contest._replace(rows=shown), notes)] if shown else []
    if untried := dict.fromkeys(text for row in rows for text in row.get("untried", ())):
        document.append(Notes("Not tried", list(untried)))
    if any(map(_changes, rows)):
        document.append(Remark(NOT_PREDICTED))
    if notes:
        document.append(Notes("Notes", [f"{number}: {text}" for text, number in notes.items()]))
    failures = (f"{' at '.join(filter(None, (r['model'], r['input'])))}: {r['error']}" for r in rows if r["error"])
    if failed := list(dict.fromkeys(failures)):
        document.append(Notes("Failed", failed))
    return [*document, Remark("For a row's layers, error band and assumptions, profile it alone.")]


def cautions(rows: Sequence[Row], interrupted: bool) -> list[str]:
    """What a reader must not miss, in any format."""
    found = ["the sweep was interrupted, and holds only the models that had finished"] if interrupted else []
    for contest in contests(rows):
        if (rank := contest.rows[0].get("rank")) not in (None, contest.cost):
            wanted, used = _AXES[rank][0].lower(), _AXES[contest.cost][0].lower()
            found.append(f"{contest.hardware} gives no {wanted}, so its rows are ranked on {used}")
    if any("largest" in row for row in rows) and not any(map(is_shortlisted, rows)):
        found.append("no variant is within the limits")
    measured = any(row["accuracy"] is not None for row in rows)
    codes = dict.fromkeys(code for row in rows for code in doubt_codes(row))
    troubles: dict[str, Callable[[Row], object]] = {
        "failed": lambda row: row["error"],
        "had uncounted operators, which the totals leave out": lambda row: row["uncounted"],
        "had operators that the runtime cannot run": lambda row: row["unsupported"],
        **{f"had the doubt {code}": partial(_has_doubt, code) for code in codes},
        "had no accuracy to compete with": lambda row: (
            measured and row["accuracy"] is None and not (row["what_if"] or row["error"])
        ),
    }
    for text, applies in troubles.items():
        if names := list(dict.fromkeys(row["model"] for row in rows if applies(row))):
            found.append(f"{units.plural(len(names), 'model')} {text}: {units.first_few(names)}")
    return found


def _has_doubt(code: str, row: Row) -> bool:
    return code in doubt_codes(row)


def scatter(contest: Contest) -> Scatter:
    entrants = contest.entrants
    several_sizes = len({(row["model"], row["input"]) for row in entrants}) > len({row["model"] for row in entrants})

    def point(row: Row) -> Point:
        label = " ".join(filter(None, (row["model"], _size(row) if several_sizes else "", row["what_if"])))
        return Point(row[contest.cost], row[contest.merit], label)

    def axis(column: str) -> Axis:
        values = [row[column] for row in entrants]
        return Axis(*_AXES[column], log=column != "accuracy" and 0 < _LOG_SPREAD * min(values) < max(values))

    series: dict[str, list[Point]] = {}
    doubted = set(map(id, contest.doubted))
    for row in entrants:
        name = "does not fit" if row["fits"] is False else "in doubt" if id(row) in doubted else row["what_if"]
        if isinstance(row.get("standing"), str):
            name = "within the limits" if is_shortlisted(row) else "left out"
        series.setdefault(name or "as it is", []).append(point(row))
    return Scatter(
        f"{_AXES[contest.merit][0]} against {_AXES[contest.cost][0].lower()} on {contest.hardware}",
        axis(contest.cost),
        axis(contest.merit),
        [Series(name, points) for name, points in series.items()],
        [point(row) for row in sorted(entrants, key=contest.rank) if row["pareto"]],
    )


def _shortlist(contest: Contest) -> tuple[list[Row], list[Fact]]:
    """The rows that pass, and in words the largest of them and the nearest misses."""
    passing = [row for row in contest.rows if is_shortlisted(row)]
    several = len({row["model"] for row in contest.rows}) > 1

    def fact(label: str, row: Row) -> Fact:
        name = f"{row['model'] + ' ' if several else ''}{_changes(row) or 'as it is'} at {_size(row)}"
        return Fact(label, ": ".join(filter(None, (name, row["standing_why"]))))

    largest = sorted((row for row in passing if row["largest"]), key=lambda row: -row["flops"])
    missing = [(row["shortfall"], row) for row in contest.rows if row["standing"] == "misses" and row["shortfall"]]
    facts = [Fact("Within limits", f"{len(passing) or 'none'} of {len(contest.rows)}", alarming=not passing)]
    facts += [fact("Largest", row) for row in largest]
    facts += [fact("Near miss", row) for row in near_misses(missing, bool(passing))[:_NEAR_MISSES]]
    stopped = (row for row in contest.rows if not (is_shortlisted(row) or row["shortfall"]))
    facts += [
        Fact("Left out", why, alarming=True)
        for why in list(dict.fromkeys(r["standing_why"] for r in stopped))[:_NEAR_MISSES]
    ]
    return passing, facts


def _facts(contest: Contest) -> list[Fact]:
    front = sum(row["pareto"] for row in contest.rows)
    merit = "accuracy" if contest.merit == "accuracy" else "peak RAM (no accuracy was given for any row)"
    text = f"{front} of {len(contest.rows)}, marked *: no other row beats them on both "
    facts = [Fact("Pareto front", f"{text}{_AXES[contest.cost][0].lower()} and {merit}")]
    if too_large := sum(row["fits"] is False for row in contest.rows):
        facts.append(
            Fact(
                "Does not fit",
                f"{units.plural(too_large, 'row')} on {contest.hardware}, left off the front",
                alarming=True,
            )
        )
    if doubted := len(contest.doubted):
        text = f"{units.plural(doubted, 'row')} on {contest.hardware}, left off the front"
        facts.append(Fact("In doubt", text, alarming=True))
    converted = (row for row in contest.rows if row["model_dtype"] != row["deployed_dtype"])
    if texts := dict.fromkeys(f"{row['model_dtype']} models priced as {row['deployed_dtype']}" for row in converted):
        facts.append(Fact("Precision", f"on {contest.hardware}, {'; '.join(texts)}"))
    if sources := dict.fromkeys(row["input_source"] for row in contest.rows if row["input_source"]):
        facts.append(Fact("Input source", ", ".join(sources)))
    requests = {
        (row["prompt_tokens"], row["generated_tokens"]): None for row in contest.rows if row.get("prompt_tokens")
    }
    facts += [request_fact(*tokens) for tokens in requests]
    return facts + batch_facts(*(row["batch"] for row in contest.rows if row["batch"]))


def _table(contest: Contest, notes: dict[str, int]) -> Table:
    """Cheapest first. A column that no row fills is left out."""
    rows = sorted(contest.rows, key=lambda row: row[contest.cost])

    def marks(row: Row) -> str:
        texts = [*([f"the totals leave out {row['uncounted']}"] if row["uncounted"] else []), *row.get("notes", ())]
        texts += [f"the runtime cannot run {row['unsupported']}"] if row["unsupported"] else []
        texts += ["it passes only within its error band or its doubts"] * (row.get("standing") == "marginal")
        return ",".join(str(notes.setdefault(text, len(notes) + 1)) for text in texts)

    ranked = BY_FIELD.get(contest.cost) if contest.cost not in _ALWAYS_SHOWN else None
    are_requests = all(row.get("prompt_tokens") for row in rows)
    columns: dict[Column, list[Cell]] = {
        Column("Model", shorten_to=16): [row["model"] for row in rows],
        Column("*"): ["*" if row["pareto"] else "" for row in rows],
        Column("Input"): ["" if are_requests else _size(row) for row in rows],
        Column("What-if"): [_changes(row) for row in rows],
        Column("Accuracy", True): [units.DASH if r["accuracy"] is None else f"{r['accuracy']:g}" for r in rows],
        **({Column(ranked.title, True): [ranked.show(row[ranked.field]) for row in rows]} if ranked else {}),
        **{
            Column(metric.title, True, optional=3): [Count(row[kind]) for row in rows]
            for kind, metric in TERMS.items()
            if kind != contest.cost and any(row[kind] for row in rows)
        },
        **{
            Column(metric.title, True, optional=2 * (name == "cache")): [
                metric.show(row.get(metric.field)) for row in rows
            ]
            for name, metric in OF_REQUEST.items()
        },
        Column("Energy", True, optional=3 if are_requests else int(ranked is not None)): [
            units.joules(row["energy_j"]) for row in rows
        ],
        Column(
            "Latency",
            True,
            optional=3 if are_requests else int(contest.cost != "latency_s" and "largest" not in rows[0]),
        ): [units.seconds(row["latency_s"]) for row in rows],
        Column("Flash", True, optional=2 * (contest.cost != "flash_bytes")): [
            units.byte_size(row["flash_bytes"]) for row in rows
        ],
        Column("RAM", True, optional=int("peak_ram_bytes" not in (contest.cost, contest.merit))): [
            units.byte_size(row["peak_ram_bytes"]) for row in rows
        ],
        Column("Battery", True): [units.duration(row.get("battery_life_s")) for row in rows],
        Column("Fits", optional=int("largest" in rows[0])): [row.get("fit_word", "") for row in rows],
        Column("See"): [marks(row) for row in rows],
    }
    if any(row.get("is_rung") for row in rows):  # all are variants of one model
        del columns[Column("Model", shorten_to=16)]
    empty = {"", units.DASH, Count(None)}
    shown = {column: cells for column, cells in columns.items() if not empty.issuperset(cells)}
    return Table(list(shown), list(zip(*shown.values(), strict=True)))


def _changes(row: Row) -> str:
    return without_request(row["what_if"].split("+"))


def _size(row: Row) -> str:
    text = str(row["input"]).replace(":float32", "")
    return text.rpartition("=")[2] if "is_rung" in row and "+" not in text else text


def _largest(row: Row) -> Row:
    return {"largest": row["largest"]} if "largest" in row else {}


def _data(rows: Sequence[Row], interrupted: bool) -> dict[str, object]:
    return {
        "schema": SCHEMA,
        "reports": [
            json.loads(row["report"]) | {"accuracy": row["accuracy"], "pareto": row["pareto"]} | _largest(row)
            for row in rows
            if not row["error"]
        ],
        "failures": [{key: row[key] for key in (*_IDENTITY, "error")} for row in rows if row["error"]],
        "interrupted": interrupted,
    }
