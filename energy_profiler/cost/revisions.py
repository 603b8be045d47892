"""Which revision of our rules gave each figure, so that nobody compares figures made by different rules."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from energy_profiler.cost.target import Hardware

Targets = Callable[[Hardware], object]

KINDS: dict[str, Targets] = {
    "all": lambda hardware: True,
    "operations": lambda hardware: hardware.energy_j,
    "memories": lambda hardware: hardware.memories,
    "cycles": lambda hardware: hardware.cycles and not hardware.latency_s,
    "measured": lambda hardware: hardware.latency_s,
}


class Revision(NamedTuple):
    targets: Targets
    figures: str  # fields of Totals, with spaces between. Those that are computed from them follow.


# Add a line for each change that gives an unchanged model another figure on an unchanged profile, as in
#     Revision(KINDS["memories"], "memory_energy_j"),  # memories fill from the smallest up
# A figure's revision is one more than the number of lines that reach it, so no line is ever removed.
REVISIONS: list[Revision] = []

_OPERATIONS = {"mul", "add", "compare", "special"}
_ENERGY_PARTS = {"mul_energy_j", "add_energy_j", "compute_energy_j"}


def rules_for(hardware: Hardware) -> dict[str, int]:
    """The revision of each figure that is past its first."""
    lines = Counter(
        figure
        for revision in REVISIONS
        if revision.targets(hardware)
        for figure in _with_consequences(set(revision.figures.split()), hardware)
    )
    return {figure: 1 + lines[figure] for figure in sorted(lines)}


def _with_consequences(figures: set[str], hardware: Hardware) -> set[str]:
    if figures & {"macs", "adder_terms"}:
        figures |= {"mul", "add"}
    if figures & _OPERATIONS:
        figures |= {"flops", "cycles", "latency_s", *_ENERGY_PARTS}
    if "cycles" in figures and not hardware.latency_s:
        figures.add("latency_s")
    if "latency_s" in figures and not hardware.energy_j:  # energy is then power × latency
        figures |= _ENERGY_PARTS
    if figures & _ENERGY_PARTS:
        figures.add("compute_energy_j")
    if figures & {"compute_energy_j", "memory_energy_j"}:
        figures.add("energy_j")
    return figures
