"""A sweep's rows as a table."""

from energy_profiler.common import units
from energy_profiler.render.document import Cell, Column, Count, Table
from energy_profiler.render.views.generation_facts import without_request
from energy_profiler.report.metrics import BY_FIELD, OF_REQUEST, TERMS
from energy_profiler.report.pareto import Contest, Row

_ALWAYS_SHOWN = ("energy_j", "latency_s", "flash_bytes", "peak_ram_bytes")


def table(contest: Contest, notes: dict[str, int]) -> Table:
    """Cheapest first, or largest first if the rows are of several targets. A column that no row fills is left out."""
    is_digest = not contest.hardware
    rows = sorted(contest.rows, key=lambda row: row[contest.cost], reverse=is_digest)

    def marks(row: Row) -> str:
        texts = [*([f"the totals leave out {row['uncounted']}"] if row["uncounted"] else []), *row.get("notes", ())]
        texts += [f"the runtime cannot run {row['unsupported']}"] if row["unsupported"] else []
        texts += ["it passes only within its error band or its doubts"] * (row.get("standing") == "marginal")
        return ",".join(str(notes.setdefault(text, len(notes) + 1)) for text in texts)

    ranked = BY_FIELD.get(contest.cost) if contest.cost not in _ALWAYS_SHOWN else None
    are_requests = all(row.get("prompt_tokens") for row in rows)
    columns: dict[Column, list[Cell]] = {
        Column("Target"): [row["hardware"] if is_digest else "" for row in rows],
        Column("Model", shorten_to=16): [row["model"] for row in rows],
        Column("*"): ["*" if row["pareto"] and not is_digest else "" for row in rows],
        Column("Input"): ["" if are_requests else input_text(row) for row in rows],
        Column("What-if"): [changes_text(row) for row in rows],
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
        Column("Energy", True, optional=3 if are_requests else int(ranked is not None or is_digest)): [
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


def changes_text(row: Row) -> str:
    return without_request(row["what_if"].split("+"))


def input_text(row: Row) -> str:
    text = str(row["input"]).replace(":float32", "")
    return text.rpartition("=")[2] if "is_rung" in row and "+" not in text else text
