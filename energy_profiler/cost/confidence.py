"""How far a measured profile's estimate for one model can be trusted."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from energy_profiler.common import units
from energy_profiler.cost.cores import adder_ratios
from energy_profiler.cost.models.board import MeasuredBoard
from energy_profiler.cost.models.cortex_m import CortexM
from energy_profiler.cost.target import Accuracy, Hardware
from energy_profiler.cost.tflm.boards import unmeasured
from energy_profiler.cost.workload import layer_kind
from energy_profiler.ir.dtypes import DTYPES
from energy_profiler.ir.program import Operator
from energy_profiler.passes.fuse import Kernel
from energy_profiler.report import Estimate, Report
from energy_profiler.report.cautions import Caution, Topic

_NOTABLE_SHARE = 0.05
_NO_LANGUAGE_MODEL = (
    "No language model was measured on this target. Writing a token is bound by memory, as a vision model is not, "
    "so tokens a second may be far outside the error band."
)


def with_estimates(report: Report, hardware: Hardware, kernels: list[Kernel], operators: Sequence[Operator]) -> Report:
    """Adds the error bands, and each way in which the model lies outside what they rest on."""
    if not (accuracy := hardware.accuracy):
        return report
    kinds = set(filter(None, map(layer_kind, kernels)))
    report = report.with_cautions([*_basis(hardware, accuracy), *_outside(accuracy, report, kinds)])
    if report.generation and isinstance(hardware.model, MeasuredBoard | CortexM):
        report = report.with_cautions([Caution(Topic.UNMEASURED_LAYERS, _NO_LANGUAGE_MODEL)])
    if hardware.is_unmeasured:
        report = replace(report, hardware_name=f"{report.hardware_name}, not measured")
    if isinstance(hardware.model, CortexM):
        accuracy, cautions = _widened(accuracy, hardware, hardware.model, operators, report)
        notes = [*report.assumptions, *hardware.model.operator_notes(operators)]
        report = replace(report, assumptions=notes).with_cautions(cautions)
    if not report.is_whole:  # the board's errors were measured on whole counts
        return report
    totals, is_borrowed = report.totals, accuracy.is_borrowed
    latency = _estimate(totals.latency_s, accuracy.latency_error, accuracy.latency_band, is_borrowed)
    energy = _estimate(totals.energy_j, accuracy.energy_error, accuracy.energy_band, is_borrowed)
    return replace(report, latency_estimate=latency, energy_estimate=None if is_borrowed else energy)


def _estimate(value: float | None, error: float | None, band: float | None, is_borrowed: bool) -> Estimate | None:
    if value is None or error is None or band is None:
        return None
    return Estimate(value / (1 + band), value * (1 + band), error, is_borrowed)


def _widened(
    accuracy: Accuracy, hardware: Hardware, core: CortexM, operators: Sequence[Operator], report: Report
) -> tuple[Accuracy, list[Caution]]:
    """For kernels that the board never ran, and for those that the emulator never did."""
    total, cautions = core.instructions(operators) or 1, []
    is_float = core.instructions(filter(core.is_float, operators)) > total / 2
    if is_float != ("float" in hardware.dtype):
        others = unmeasured("float32" if is_float else "int8")
        band = max(accuracy.latency_band or 0, others.latency_band or 0)
        if not hardware.is_unmeasured:
            text = f"Only {hardware.dtype} models were measured here, so the error band is that of other boards."
            cautions.append(Caution(Topic.UNMEASURED_LAYERS, text))
        accuracy = replace(accuracy, latency_error=others.latency_error, latency_band=band, families=0)
    layers = {op.layer for op in core.uncounted(operators)}
    share = sum(row.latency_s or 0 for row in report.layers if row.name in layers) / (report.totals.latency_s or 1)
    if share >= _NOTABLE_SHARE:
        text = "Part of the time is in kernels whose instructions nobody counted, so the error band is wider."
        cautions.append(Caution(Topic.UNMEASURED_LAYERS, text))
    latency, energy = (band and band + share for band in (accuracy.latency_band, accuracy.energy_band))
    return replace(accuracy, latency_band=latency, energy_band=energy), cautions


def _basis(hardware: Hardware, accuracy: Accuracy) -> Iterator[Caution]:
    if hardware.is_unmeasured:
        text = (
            f"Not measured on this target: the estimate and its error come from "
            f"{accuracy.borrowed_from or 'other Cortex-M boards'}. Time one model and run calibrate to tighten them."
        )
        yield Caution(Topic.NOT_MEASURED, text)
    elif accuracy.families < 2:
        basis = "a single measurement" if accuracy.measurements == 1 else "one family of models"
        band = (
            "its error band is borrowed from boards of its class" if accuracy.latency_band else "its error is unknown"
        )
        yield Caution(Topic.FEW_FAMILIES, f"The profile rests on {basis}; {band}.")
    elif accuracy.families < 4 and not isinstance(hardware.model, CortexM):  # whose band has widened for it
        text = f"The error band rests on only {accuracy.families} families of models, so it may be too narrow."
        yield Caution(Topic.FEW_FAMILIES, text)


def _outside(accuracy: Accuracy, report: Report, layer_kinds: set[str]) -> Iterator[Caution]:
    terms, batch = report.totals.terms, report.batch
    least, most = accuracy.macs
    if not least <= terms <= most:
        measured = " to ".join(dict.fromkeys(units.brief_count(macs) for macs in accuracy.macs))
        yield Caution(
            Topic.MACS,
            f"At {units.brief_count(terms)} MACs the model is outside the measured range ({measured}), "
            "so the error may be larger.",
        )
    least, most = accuracy.batch
    if not least <= batch <= most:
        measured = " to ".join(dict.fromkeys(map(str, accuracy.batch)))
        text = f"A batch of {batch} is outside the measured range ({measured}), so the error may be much larger."
        yield Caution(Topic.BATCH, text)
    if unseen := sorted(layer_kinds - {"adder", *accuracy.layers}):
        text = f"No measured model had {' or '.join(unseen)} layers, so they are outside the fit."
        yield Caution(Topic.UNMEASURED_LAYERS, text)


def adder_cautions(hardware: Hardware) -> Iterator[Caution]:
    """What a board's price of adder layers rests on, unless its measurements had some."""
    accuracy = hardware.accuracy
    if accuracy and "adder" in accuracy.layers:
        return
    band = " The error band is that of multiplying models." if accuracy and accuracy.latency_band else ""
    if adder_ratios(hardware):
        text = (
            "Adder layers need a kernel that the runtime does not ship. "
            "Their saving is simulated on a Cortex-M4, not measured."
        )
        yield Caution(Topic.UNMEASURED_LAYERS, text + band)
    elif accuracy:
        text = "Nobody has measured adder layers here. They are priced as multiplying layers, with no saving."
        yield Caution(Topic.UNMEASURED_LAYERS, text + band)


def file_cautions(dtypes: frozenset[str], hardware: Hardware) -> Iterator[Caution]:
    """A TFLite file runs in its own dtypes, which a fit to measurements may not have seen."""
    if (
        hardware.accuracy
        and not isinstance(hardware.model, CortexM)
        and dtypes
        and not any(map(hardware.supports, dtypes))
    ):
        text = (
            f"The file runs in {' and '.join(sorted(dtypes))}, but the times are those of {hardware.dtype} kernels, "
            "so it may be many times slower."
        )
        yield Caution(Topic.UNMEASURED_LAYERS, text)


def narrow_cautions(dtypes: frozenset[str], hardware: Hardware) -> Iterator[Caution]:
    if lacking := sorted(dtype for dtype in dtypes if DTYPES[dtype].is_narrow and not hardware.supports(dtype)):
        text = f"The target has no {' or '.join(lacking)} layers, so they are stored and run as {hardware.dtype} ones."
        yield Caution(Topic.UNMEASURED_LAYERS, text)
