"""From measured models to fitted profiles, with their errors on models left out of the fit."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from energy_profiler.cost.lifetimes import lifetimes
from energy_profiler.cost.models.board import MeasuredBoard
from energy_profiler.cost.models.cortex_m import CortexM, Cycles
from energy_profiler.cost.planner import Activations
from energy_profiler.cost.price import on_hardware, price
from energy_profiler.cost.target import Accuracy, Hardware
from energy_profiler.cost.tflm.boards import Spread, pooled
from energy_profiler.cost.traffic import traffic_of
from energy_profiler.cost.workload import Workload, layer_kind, workload
from energy_profiler.errors import ProfileError
from energy_profiler.ir import count
from energy_profiler.ir.batch import batch_of
from energy_profiler.ir.graph import Contract
from energy_profiler.ir.traced import Traced
from energy_profiler.jobs.calibrate import cortex_m, latency
from energy_profiler.jobs.calibrate.measurements import Measurement
from energy_profiler.jobs.calibrate.regression import Array, misfit
from energy_profiler.passes.fuse import fuse

_OVERLAPS = [step / 20 for step in range(21)]
_SCRATCH_BYTES = [0] + [1024 * 2**power for power in range(8)]


class Board(Struct, frozen=True):
    facts: Hardware  # all but what is to be fitted
    measurements: Sequence[Measurement]
    models: Sequence[Traced]


class Check(Struct, frozen=True):
    """One figure of each measurement, beside its prediction from the other families. NaN where there is none."""

    measured: Array
    predicted: Array

    @property
    def ratios(self) -> Array:
        ratios: Array = self.predicted / self.measured
        return ratios[~np.isnan(ratios)]

    @property
    def error(self) -> float | None:
        return _error(self.ratios)


class Fitted(Struct, frozen=True):
    hardware: Hardware
    latency: Check
    baseline: Check  # the same by a constant × MACs
    energy: Check
    ram: Check
    flash: Check  # counted, not fitted


def calibrate(boards: Sequence[Board], prior: Workload | Cycles, prior_is_fitted: bool) -> list[Fitted]:
    """``boards`` are of one class, and lend each other the proportions of their prices."""
    start = np.array(prior if isinstance(prior, Cycles) else astuple(prior))
    start = np.maximum(start, start.max() * 1e-15)  # a price of zero could never move
    counts = [[_Counts(model, board.facts) for model in board.models] for board in boards]
    samples = list(map(_samples, boards, counts))
    prices = latency.fit(samples, start, prior_is_fitted)
    predictions = latency.held_out(samples, start, prior_is_fitted)
    is_thin = any(len(set(each.families)) < 2 for each in samples)
    borrowed = latency.from_one_measurement(samples, start) if is_thin else np.array([])
    return [_finish(*parts, borrowed) for parts in zip(boards, counts, prices, predictions, strict=True)]


class _Counts:
    """One model as one board runs it."""

    def __init__(self, traced: Traced, facts: Hardware) -> None:
        graph = on_hardware(traced.graph, facts)[1]
        self._kernels = fuse(graph)
        self._lifetimes = lifetimes(graph, self._kernels)
        steps = list(zip(self._kernels, traffic_of(self._kernels), strict=True))
        each = [astuple(workload(kernel, traffic.activations, facts)) for kernel, traffic in steps]
        self.amounts = np.sum([astuple(Workload()), *each], axis=0, dtype=float)
        if isinstance(facts.model, CortexM):
            self.amounts = cortex_m.amounts(traced, facts)
        self.terms = sum(count.work(node).terms for node in graph.nodes if type(node.op) is Contract)
        self.flash_bytes = sum(traffic.flash for _, traffic in steps)
        self.layers = set(filter(None, map(layer_kind, self._kernels)))
        self.batch = batch_of(graph)

    def ram_bytes(self, overlap: float) -> int:
        return Activations(overlap=overlap).plan(self._kernels, self._lifetimes).peak_bytes


def _samples(board: Board, counts: Sequence[_Counts]) -> latency.Samples:
    for measurement, counted in zip(board.measurements, counts, strict=True):
        if not counted.amounts.any():
            raise ProfileError(f"{measurement.place}: the model does no work to explain its time; remove the row")
    return latency.Samples(
        np.array([counted.amounts for counted in counts]),
        np.array([measurement.latency_s for measurement in board.measurements]),
        [measurement.family for measurement in board.measurements],
    )


def _finish(board: Board, counts: Sequence[_Counts], prices: Array | None, predicted: Array, borrowed: Array) -> Fitted:
    assert prices is not None
    families = [measurement.family for measurement in board.measurements]
    seconds, joules, ram, flash = (
        np.array([getattr(measurement, name) for measurement in board.measurements], dtype=float)
        for name in ("latency_s", "energy_j", "ram_bytes", "flash_bytes")
    )
    terms = np.array([max(counted.terms, 1) for counted in counts], dtype=float)

    def left_out(measured: Array, predict: Callable[[np.ndarray], Array]) -> Check:
        """``predict`` is given the measurements that it may use."""
        predictions = np.full(len(measured), np.nan)
        for fold in latency.folds(families):
            tested = np.isin(families, fold)
            if (usable := ~tested & ~np.isnan(measured)).any():
                predictions[tested] = predict(usable)[tested]
        return Check(measured, predictions)

    def power(usable: np.ndarray) -> float:
        return float(np.median((joules / seconds)[usable]))

    is_planned = board.facts.runs_tflm  # by the interpreter, so there is nothing to fit
    layouts = {} if is_planned or np.isnan(ram).all() else _layouts(board.facts.activations, counts)

    def best_layout(usable: np.ndarray) -> Activations:
        return min(layouts, key=lambda layout: misfit(layouts[layout][usable], ram[usable]))

    times = Check(seconds, predicted)
    energy = left_out(joules, lambda usable: predicted * power(usable))
    spread = spread_of(times.ratios if len(times.ratios) else borrowed)
    energy_band = _band(energy.ratios)
    model: CortexM | MeasuredBoard
    if isinstance(board.facts.model, CortexM):
        model = cortex_m.fitted(board.facts.model, prices, np.sum([each.amounts for each in counts], axis=0))
        spread = cortex_m.leaning(spread, len(set(families)), pooled().spreads(board.facts.dtype))
        energy_band = energy_band and max(energy_band, spread.band)
    else:
        model = MeasuredBoard(Workload(*prices.tolist()))
    accuracy = Accuracy(
        len(counts),
        len(set(families)),
        (min(counted.terms for counted in counts), max(counted.terms for counted in counts)),
        (min(counted.batch for counted in counts), max(counted.batch for counted in counts)),
        tuple(sorted(set().union(*(counted.layers for counted in counts)))),
        spread.error if spread else None,
        spread.band if spread else None,
        energy.error,
        energy_band,
    )
    hardware = replace(
        board.facts,
        model=model,
        power_w=board.facts.power_w if np.isnan(joules).all() else power(~np.isnan(joules)),
        activations=best_layout(~np.isnan(ram)) if layouts else board.facts.activations,
        accuracy=accuracy,
    )
    if is_planned:
        totals = [price(each, hardware).totals for each in board.models]
        rams = Check(ram, np.array([each.peak_ram_bytes for each in totals], dtype=float))
    else:
        rams = left_out(ram, lambda usable: layouts[best_layout(usable)])
    return Fitted(
        hardware,
        times,
        left_out(seconds, lambda usable: terms * np.median((seconds / terms)[usable])),
        energy,
        rams,
        Check(flash, np.array([counted.flash_bytes for counted in counts], dtype=float)),
    )


def _layouts(facts: Activations, counts: Sequence[_Counts]) -> dict[Activations, Array]:
    """Each model's RAM under each way in which a runtime might lay it out."""
    peaks = {overlap: np.array([counted.ram_bytes(overlap) for counted in counts], float) for overlap in _OVERLAPS}
    return {
        replace(facts, overlap=overlap, scratch_bytes=scratch): peaks[overlap] + scratch
        for overlap, scratch in product(_OVERLAPS, _SCRATCH_BYTES)
    }


def spread_of(ratios: Array) -> Spread | None:
    error, band = _error(ratios), _band(ratios)
    return None if error is None or band is None else Spread(error, band)


def _error(ratios: Array) -> float | None:
    return float(np.median(np.abs(ratios - 1))) if len(ratios) else None


def _band(ratios: Array) -> float | None:
    """Nine in ten lie within a factor of 1 + this; with under ten measurements, all do."""
    return float(np.expm1(np.quantile(np.abs(np.log(ratios)), 0.9, method="higher"))) if len(ratios) else None
