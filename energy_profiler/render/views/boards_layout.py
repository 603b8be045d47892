"""One model on many targets: which to choose, and then each class in the order of merit."""

from collections.abc import Mapping, Sequence

from energy_profiler.common import units
from energy_profiler.render.document import (
    Chart,
    Column,
    Document,
    Fact,
    Facts,
    Heading,
    Notes,
    Remark,
    Table,
    Tile,
    Tiles,
)
from energy_profiler.render.views import decision_facts, headline
from energy_profiler.render.views.report_layout import model_facts
from energy_profiler.report import Estimate, Report, fit, shortlist
from energy_profiler.report.metrics import LIFE, LIMITED, SPEED

# With more targets than this, a report for each would bury the comparison.
MOST_FULL_REPORTS = 3
_CLASSES = {
    "microcontroller": "Microcontrollers",
    "npu": "NPUs",
    "application": "Application processors",
    "edge-gpu": "Embedded GPUs",
    "desktop": "Desktop processors",
    "gpu": "GPUs",
    "silicon": "Bare silicon, without a device around it",
}
_CROWNS = {LIFE: "Longest life", "latency": "Fastest", "energy": "Least energy"}
_REQUEST_CROWNS = {
    LIFE: "Longest life",
    "first_token": "First token",
    SPEED: "Tokens/s",
    "energy_per_token": "Energy/token",
}


def suits(reports: Sequence[Report]) -> bool:
    return len(reports) > (1 if reports[0].standing else MOST_FULL_REPORTS)


def layout(reports: Sequence[Report], charts: Sequence[Chart] = ()) -> Document:
    first, metric = reports[0], _ranked_by(reports)
    ranked = sorted(reports, key=shortlist.rank_by(metric))
    listed = [report for report in ranked if not report.standing or report.standing.is_shortlisted]
    merit = "tokens a second" if metric == SPEED else metric.replace("_", " ")
    marks: dict[str, str] = {}
    tables: Document = []
    for name in dict.fromkeys([*_CLASSES, *(report.hardware_class for report in listed)]):
        if group := [report for report in listed if report.hardware_class == name]:
            title = f"{_CLASSES.get(name, name or 'Targets')}, by {merit}"
            tables += [Heading(title), _table(group, marks, metric == LIFE)]
    shared = [text for text in first.assumptions if all(text in report.assumptions for report in reports)]
    notes = [f"{mark}: {topic}" for topic, mark in marks.items()]
    doubts = headline.doubt_facts(reports, [report.hardware for report in reports])
    tiles, answer = _answer(reports, listed)
    return [
        Heading(f"{first.title} on {len(reports)} targets"),
        *([Tiles(tiles)] if tiles else []),
        Facts(answer + doubts + model_facts(first) + decision_facts.shared_facts(reports)),
        *tables,
        *_left_out(ranked, bool(listed)),
        Remark(
            "Error is the median in latency on models left out of the fit, in brackets if borrowed from other boards. "
            "For a target's details, give it alone to --hw."
            + " Ethos-U targets run only if named, as in --hw ethos-u55-128."
            * (not any(report.npu for report in reports))
        ),
        *headline.other_sizes(first, f"On {first.hardware} at"),
        *([Notes("Cautions", notes)] if notes else []),
        *charts,
        *([Notes("Assumptions", shared)] if shared else []),
    ]


def _ranked_by(reports: Sequence[Report]) -> str:
    if any(report.battery for report in reports):
        return LIFE
    limited = {text.partition("=")[0] for text in (reports[0].standing.limits if reports[0].standing else ())}
    if any(shortlist.figure(report, SPEED) for report in reports):
        return "energy_per_token" if "energy_per_token" in limited else SPEED
    return "energy" if "energy" in limited else "latency"


def _answer(reports: Sequence[Report], listed: Sequence[Report]) -> tuple[list[Tile], list[Fact]]:
    tiles, facts = [], []
    if standing := reports[0].standing:
        count, limits = f"{len(listed) or 'none'} of {len(reports)}", " and ".join(standing.limits)
        remedy = "" if listed else ". For a smaller model that would, give the same to energy-profile sweep"
        tiles.append(Tile("Shortlist", count, limits, alarming=not listed))
        facts.append(Fact("Shortlist", f"{count} targets run it within {limits}{remedy}", alarming=not listed))
    passed_over: dict[str, dict[str, None]] = {}  # the targets, by reason
    for metric, label in (_REQUEST_CROWNS if reports[0].generation else _CROWNS).items():
        winner, key = shortlist.best(reports, metric), shortlist.rank_by(metric)
        rivals = [each for each in listed if each.fits is not False and shortlist.figure(each, metric) is not None]
        for each in sorted(rivals, key=key):
            if (why := shortlist.why_unsure(each)) and (not winner or key(each) < key(winner)):
                passed_over.setdefault(why, {})[each.hardware] = None
        if winner:
            value = LIMITED[metric].show(shortlist.figure(winner, metric))
            devices = sum(each.covers_device for each in rivals)
            value += (
                f", of the {devices} that give one"
                if devices < sum(e.covers_device and e.fits is not False for e in listed)
                else ""
            )
            value += ", but not surely within the limits" if winner.standing and winner.standing.reasons else ""
            tiles.append(Tile(label, winner.hardware, value))
            facts.append(Fact(label, f"{winner.hardware}: {value}"))
    facts += [
        Fact("Passed over", f"{units.first_few(list(names))} may do better, but {why}")
        for why, names in passed_over.items()
    ]
    return tiles, facts


def _left_out(ranked: Sequence[Report], any_passes: bool) -> Document:
    """What limits say of the targets that do not plainly meet them."""
    standings = {report.hardware: report.standing for report in ranked if report.standing}
    missing = [(shortlist.shortfall(each), name) for name, each in standings.items() if each.status == "misses"]
    near = shortlist.near_misses(missing, any_passes)

    def told(names: Sequence[str]) -> list[str]:
        return by_reason({name: shortlist.standing_text(standings[name]) for name in names})

    far = [name for _, name in sorted(missing) if name not in near]
    groups = {
        "On the shortlist, but not surely": told([n for n, each in standings.items() if each.status == "marginal"]),
        "Near misses": told(near),
        "Cannot tell": told([name for name, each in standings.items() if each.status == "unknown"]),
        "Further off, or cannot run it": [", ".join(far)] if far else [],
    }
    return [Notes(title, texts) for title, texts in groups.items() if texts]


def by_reason(reasons: Mapping[str, str]) -> list[str]:
    """One line for each reason, after the targets that have it."""
    holders: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        holders.setdefault(reason, []).append(name)
    return [f"{', '.join(names)}: {reason}" for reason, names in holders.items()]


def _table(reports: Sequence[Report], marks: dict[str, str], has_battery: bool) -> Table:
    """``marks`` gains a letter for each new caution."""
    rows = []
    shown = ("first_token", SPEED, "energy_per_token") if reports[0].generation else ("latency", "energy")
    *times, energy = (LIMITED[name] for name in shown)
    for report in reports:
        notes = [marks.setdefault(text, chr(ord("a") + len(marks))) for text in report.caution_summaries]
        rows.append(
            (
                report.hardware,
                report.deployed_dtype,
                _verdict(report),
                *(metric.show(metric.of(report)) for metric in times),
                "sim." if report.simulated and not report.latency_estimate else _error(report.latency_estimate),
                energy.show(energy.of(report)),
                units.byte_size(report.totals.flash_bytes),
                *([units.byte_size(report.generation.cache_bytes)] if report.generation else []),
                units.byte_size(report.totals.peak_ram_bytes),
                *([units.duration(report.battery.life_s if report.battery else None)] if has_battery else []),
                "".join(sorted(notes)),
            )
        )
    columns = [
        Column("Target", shorten_to=18),
        Column("As", optional=1),
        Column("Fits"),
        *(Column(metric.title, numeric=True) for metric in times),
        Column("Error", numeric=True, optional=2 if reports[0].generation else 0),
        Column("J/token" if reports[0].generation else "Energy", numeric=True),
        Column("Flash", numeric=True, optional=2),
        *([Column("Cache", numeric=True, optional=2)] if reports[0].generation else []),
        Column("RAM", numeric=True, optional=1 if has_battery else 0),
        *([Column("Battery", numeric=True)] if has_battery else []),
        Column("See"),
    ]
    return Table(columns, rows)


def _verdict(report: Report) -> str:
    if report.fits is not False:
        return headline.fit_word(report)
    over = [fit.MEMORIES[memory] for memory in fit.exceeded(report)]
    return f"NO {'+'.join(over + ['kernel'] * bool(report.unsupported))}".rstrip()


def _error(estimate: Estimate | None) -> str:
    if not estimate:
        return units.DASH
    return f"({estimate.median_error:.0%})" if estimate.is_borrowed else f"{estimate.median_error:.0%}"
