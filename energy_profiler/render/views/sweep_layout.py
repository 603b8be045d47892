"""Many candidates in one table, with each target's Pareto front."""

import json
from collections.abc import Callable, Sequence
from functools import partial

from energy_profiler.common import units
from energy_profiler.render.document import (
    Axis,
    Document,
    Fact,
    Facts,
    Heading,
    Notes,
    Point,
    Remark,
    Scatter,
    Series,
)
from energy_profiler.render.formats import Subject
from energy_profiler.render.views import headline
from energy_profiler.render.views.boards_layout import MOST_FULL_REPORTS
from energy_profiler.render.views.generation_facts import request_fact
from energy_profiler.render.views.sweep_shortlist import digest, shortlist
from energy_profiler.render.views.sweep_table import changes_text, input_text, table
from energy_profiler.report import SCHEMA
from energy_profiler.report.metrics import BY_FIELD
from energy_profiler.report.pareto import Contest, Row, columns_of, contests, doubt_codes, is_shortlisted

_SYMBOLS = {"joule": "J", "second": "s", "byte": "B", "count": ""}
_AXES = {
    **{field: (metric.title, _SYMBOLS[metric.unit]) for field, metric in BY_FIELD.items()},
    "energy_j": ("Energy", "J"),
    "latency_s": ("Latency", "s"),
    "flops": ("Operations", ""),
    "accuracy": ("Accuracy", ""),
    "peak_ram_bytes": ("Peak RAM", "B"),
}
_IDENTITY = ("model", "input", "what_if", "hardware")
_LOG_SPREAD = 30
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
    has_limits, each = any("largest" in row for row in rows), contests(rows)
    if has_limits and len(each) > MOST_FULL_REPORTS:
        charted = [contest for contest in each if any(map(is_shortlisted, contest.rows))] or each
        document += digest(each, _facts([row for contest in charted for row in contest.rows], "some targets"), notes)
        document += [scatter(contest) for contest in charted if contest.entrants]
    else:
        document += [block for contest in each for block in _section(contest, has_limits, notes)]
    if untried := dict.fromkeys(text for row in rows for text in row.get("untried", ())):
        document.append(Notes("Not tried", list(untried)))
    if any(map(changes_text, rows)):
        document.append(Remark(NOT_PREDICTED))
    if notes:
        document.append(Notes("Notes", [f"{number}: {text}" for text, number in notes.items()]))
    failures = (f"{' at '.join(filter(None, (r['model'], r['input'])))}: {r['error']}" for r in rows if r["error"])
    if failed := list(dict.fromkeys(failures)):
        document.append(Notes("Failed", failed))
    return [*document, Remark("For a row's layers, error band and assumptions, profile it alone.")]


def _section(contest: Contest, has_limits: bool, notes: dict[str, int]) -> Document:
    shown, answer = shortlist(contest) if has_limits else (contest.rows, [])
    return [
        Heading(f"On {contest.hardware}"),
        Facts(answer + _front(contest) * bool(shown) + _facts(contest.rows, contest.hardware)),
        *([scatter(contest)] if contest.entrants else []),
        *([table(contest._replace(rows=shown), notes)] if shown else []),
    ]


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
        label = " ".join(filter(None, (row["model"], input_text(row) if several_sizes else "", row["what_if"])))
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


def _front(contest: Contest) -> list[Fact]:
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
    return facts


def _facts(rows: Sequence[Row], where: str) -> list[Fact]:
    facts = []
    converted = (row for row in rows if row["model_dtype"] != row["deployed_dtype"])
    if texts := dict.fromkeys(f"{row['model_dtype']} models priced as {row['deployed_dtype']}" for row in converted):
        facts.append(Fact("Precision", f"on {where}, {'; '.join(texts)}"))
    if sources := dict.fromkeys(row["input_source"] for row in rows if row["input_source"]):
        facts.append(Fact("Input source", ", ".join(sources)))
    requests = {(row["prompt_tokens"], row["generated_tokens"]): None for row in rows if row.get("prompt_tokens")}
    facts += [request_fact(*tokens) for tokens in requests]
    return facts + headline.batch_facts(*(row["batch"] for row in rows if row["batch"]))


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
