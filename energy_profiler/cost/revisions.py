"""Which revision of our rules gave each figure, so that nobody compares figures made by different rules."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from energy_profiler.cost.cores import adder_ratios
from energy_profiler.cost.models.board import MeasuredBoard
from energy_profiler.cost.models.datapath import Datapath
from energy_profiler.cost.target import Hardware
from energy_profiler.ir import count, notes
from energy_profiler.ir.doubts import Code, Doubt
from energy_profiler.ir.graph import Contract, Graph, Map, Reduce
from energy_profiler.ir.work import OPERATIONS, PRODUCTS
from energy_profiler.passes import estimators
from energy_profiler.passes.recognise import NOTE as RECOGNISED


class Revision(NamedTuple):
    figures: str  # fields of Totals, with spaces between. Those that are computed from them follow.
    reaches: Callable[[Graph, Hardware], object]  # whether the rules before it could have priced this otherwise
    only_prices: bool = False  # it leaves the deployed Graph as it was, so older graph files are not outdated


def _times_terms_of_user_rules(graph: Graph, hardware: Hardware) -> bool:
    works = (node.op.work for node in graph.nodes if type(node.op) is Reduce and node.op.kind == "custom")
    return isinstance(hardware.model, MeasuredBoard) and any(work.terms for work in works)


def _simulates_adder_terms(graph: Graph, hardware: Hardware) -> bool:
    return bool(adder_ratios(hardware)) and any(count.unit_work(node)[0].adder_terms for node in graph.nodes)


def _has_memories(graph: Graph, hardware: Hardware) -> bool:
    return isinstance(hardware.model, Datapath) and bool(hardware.model.memories)


def _has_long_chain(graph: Graph, hardware: Hardware) -> bool:
    """Only 24 nodes used to fuse."""
    return b"\1" * 24 in bytes([type(node.op) in (Map, Reduce) for node in graph.nodes])


def _is_low_bit(graph: Graph, hardware: Hardware) -> bool:
    """Such layers used to be priced as the float32 code that simulates them."""
    return graph.is_low_bit


def _is_recognised(graph: Graph, hardware: Hardware) -> bool:
    """Quantisers and their surrogates used to be counted as written."""
    return RECOGNISED in graph.assumptions or estimators.NOTE in graph.assumptions


def _is_packed_or_starts_cold(graph: Graph, hardware: Hardware) -> bool:
    """Libraries' weights used to be counted as floats, without their scales, and state on its first call."""
    scaled = (node for node in graph.nodes if type(node.op) is Contract and node.op.has_folded_scale)
    is_widened = any(term.data.is_float > term.weight.is_float for term in map(count.operands, scaled))
    return is_widened or notes.PACKED in graph.assumptions or notes.STEADY in graph.assumptions


def _has_control_flow(graph: Graph, hardware: Hardware) -> bool:
    """Loops used to be listed or unrolled, and each format had its own way with a branch."""
    return any(note.startswith(notes.CONTROL) for note in graph.assumptions)


def _has_unusual_tensors(graph: Graph, hardware: Hardware) -> bool:
    return not {notes.IRREGULAR, notes.DENSE_BOUND, notes.EXPERTS, notes.VMAP}.isdisjoint(graph.assumptions)


def _multiplies_complex_numbers(graph: Graph, hardware: Hardware) -> bool:
    """Such a term used to be one MAC."""
    return any(type(node.op) is Contract and node.outputs[0].dtype.family == "complex" for node in graph.nodes)


_MEMORY = "params size_bytes flash_bytes peak_ram_bytes memory_energy_j"
_EVERYTHING = f"{' '.join(PRODUCTS)} bops compare special {_MEMORY}"

# One line for each change that gave an unchanged model another figure on an unchanged profile. Reports store
# positions in this list, so it only grows, at the end.
REVISIONS = [
    Revision("latency_s", _times_terms_of_user_rules, only_prices=True),
    Revision("latency_s", _simulates_adder_terms, only_prices=True),
    Revision("memory_energy_j", _has_memories, only_prices=True),
    Revision("memory_energy_j latency_s peak_ram_bytes", _has_long_chain, only_prices=True),
    Revision("bops", lambda graph, hardware: True, only_prices=True),
    Revision(f"{' '.join(PRODUCTS)} compare special {_MEMORY}", _is_low_bit),
    Revision(f"{' '.join(PRODUCTS)} compare special {_MEMORY}", _is_recognised),
    Revision("flash_bytes peak_ram_bytes", lambda graph, hardware: hardware.runs_tflm, only_prices=True),
    Revision(f"{' '.join(PRODUCTS)} compare special {_MEMORY}", _is_packed_or_starts_cold),
    Revision(_MEMORY, lambda graph, hardware: notes.SCALES in graph.assumptions),
    Revision(f"{' '.join(PRODUCTS)} compare special {_MEMORY}", _has_control_flow),
    Revision(f"{' '.join(PRODUCTS)} {_MEMORY}", lambda graph, hardware: notes.STORED in graph.assumptions),
    Revision("mul add compare special", lambda graph, hardware: any(n.op.kind == "signal" for n in graph.nodes)),
    Revision(_EVERYTHING, lambda graph, hardware: {notes.PROCESSOR, notes.VARIANT} & set(graph.assumptions)),
    Revision(_EVERYTHING, _has_unusual_tensors),
    Revision("macs", _multiplies_complex_numbers, only_prices=True),
    Revision("flash_bytes memory_energy_j", lambda graph, hardware: notes.LOOKUP in graph.assumptions),
]

_ENERGY_PARTS = {"mul_energy_j", "add_energy_j", "compute_energy_j"}


def revised_at(graph: Graph, hardware: Hardware) -> dict[str, int]:
    """For each figure that a revision reaches, the number of the last that does."""
    return {
        figure: number
        for number, revision in enumerate(REVISIONS, 1)
        if revision.reaches(graph, hardware)
        for figure in sorted(_with_consequences(set(revision.figures.split()), hardware))
    }


def doubts(counted_at: int | None, graph: Graph, hardware: Hardware) -> Iterator[Doubt]:
    """A graph file keeps the counts of the release that saved it, while its report claims today's rules."""
    if counted_at is None:
        return
    if counted_at > len(REVISIONS):
        yield Doubt(Code.OTHER_RULES, "a newer release counted this graph, by other rules; upgrade energy-profiler")
    elif any(not later.only_prices and later.reaches(graph, hardware) for later in REVISIONS[counted_at:]):
        yield Doubt(Code.OTHER_RULES, "the rules that counted this graph have changed; save it again from the model")


def _with_consequences(figures: set[str], hardware: Hardware) -> set[str]:
    for kind in figures & PRODUCTS.keys():
        figures |= PRODUCTS[kind].operations.keys()
    if figures & OPERATIONS.keys():
        figures |= {"flops", "cycles", *_ENERGY_PARTS}
    if "cycles" in figures:
        figures.add("latency_s")
    if figures & {"compute_energy_j", "memory_energy_j"} or ("latency_s" in figures and hardware.model.covers_device):
        figures.add("energy_j")
    return figures
