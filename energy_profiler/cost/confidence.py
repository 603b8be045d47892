"""How far a measured profile's estimate for one model can be trusted."""

from collections.abc import Iterator

from energy_profiler.common import units
from energy_profiler.cost.cores import adder_ratios
from energy_profiler.cost.target import Accuracy, Hardware
from energy_profiler.ir.dtypes import DTYPES
from energy_profiler.report import Estimate
from energy_profiler.report.cautions import Caution, Topic


def estimate(value: float | None, error: float | None, band: float | None) -> Estimate | None:
    if value is None or error is None or band is None:
        return None
    return Estimate(value / (1 + band), value * (1 + band), error)


def cautions(accuracy: Accuracy, terms: int, batch: int, layer_kinds: set[str]) -> Iterator[Caution]:
    """Each way in which the model lies outside what was measured."""
    if accuracy.families < 2:
        basis = "a single measurement" if accuracy.measurements == 1 else "one family of models"
        band = (
            "its error band is borrowed from boards of its class" if accuracy.latency_band else "its error is unknown"
        )
        yield Caution(Topic.FEW_FAMILIES, f"The profile rests on {basis}; {band}.")
    elif accuracy.families < 4:
        text = f"The error band rests on only {accuracy.families} families of models, so it may be too narrow."
        yield Caution(Topic.FEW_FAMILIES, text)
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
    if hardware.accuracy and dtypes and not any(map(hardware.supports, dtypes)):
        text = (
            f"The file runs in {' and '.join(sorted(dtypes))}, but the times are those of {hardware.dtype} kernels, "
            "so it may be many times slower."
        )
        yield Caution(Topic.UNMEASURED_LAYERS, text)


def narrow_cautions(dtypes: frozenset[str], hardware: Hardware) -> Iterator[Caution]:
    if lacking := sorted(dtype for dtype in dtypes if DTYPES[dtype].is_narrow and not hardware.supports(dtype)):
        text = f"The target has no {' or '.join(lacking)} layers, so they are stored and run as {hardware.dtype} ones."
        yield Caution(Topic.UNMEASURED_LAYERS, text)
