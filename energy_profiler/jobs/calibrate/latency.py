"""Fits the boards of one class together, and predicts each measurement with its family left out."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from energy_profiler.jobs.calibrate.regression import Array, fit_prices

# How far a class's proportions may lie from the assumed ones, and a board's from its class's, as log ratios.
_CLASS_SPREAD = 1.5
_BOARD_SPREAD = 0.7
_MOST_FOLDS = 40


class Samples(Struct, frozen=True):
    """One board's measurements."""

    amounts: Array  # a row a measurement, a column a kind of work
    seconds: Array
    families: Sequence[str]

    def where(self, kept: np.ndarray) -> "Samples":
        return Samples(self.amounts[kept], self.seconds[kept], np.asarray(self.families)[kept].tolist())

    def among(self, families: Sequence[str]) -> np.ndarray:
        return np.isin(self.families, families)


def folds(families: Sequence[str]) -> list[list[str]]:
    """One family at a time, or a few at a time where there are very many."""
    names = sorted(set(families))
    return [names[start::_MOST_FOLDS] for start in range(min(len(names), _MOST_FOLDS))]


def fit(boards: Sequence[Samples], prior: Array, prior_is_fitted: bool) -> list[Array | None]:
    """Each board's prices; None for one without measurements. Only an assumed prior is first fitted to them all."""
    measured = [board for board in boards if len(board.seconds)]
    if measured and not prior_is_fitted:
        prior = _shared(measured, prior)
    return [fit_prices(b.amounts, b.seconds, prior, _BOARD_SPREAD) if len(b.seconds) else None for b in boards]


def _shared(boards: Sequence[Samples], prior: Array) -> Array:
    owner = np.repeat(np.arange(len(boards)), [len(board.seconds) for board in boards])
    amounts, seconds = np.vstack([b.amounts for b in boards]), np.concatenate([b.seconds for b in boards])
    return fit_prices(amounts, seconds, prior, _CLASS_SPREAD, owner)


def held_out(boards: Sequence[Samples], prior: Array, prior_is_fitted: bool) -> list[Array]:
    """Each measurement as predicted with its family left out on every board; NaN where nothing else is left."""
    predictions = [np.full(len(board.seconds), np.nan) for board in boards]
    for fold in folds([family for board in boards for family in board.families]):
        prices = fit([board.where(~board.among(fold)) for board in boards], prior, prior_is_fitted)
        for board, fitted, predicted in zip(boards, prices, predictions, strict=True):
            if fitted is not None:
                predicted[board.among(fold)] = board.amounts[board.among(fold)] @ fitted
    return predictions


def from_one_measurement(boards: Sequence[Samples], prior: Array) -> Array:
    """Predicted over measured, had each board been measured only once: the error of a board that was."""
    ratios = []
    for board in boards:
        others = [other for other in boards if other is not board]
        for family in sorted(set(board.families)) if others else ():
            unseen = [other.where(~other.among([family])) for other in others]
            if not (unseen := [other for other in unseen if len(other.seconds)]):
                continue
            start, tested = _shared(unseen, prior), board.where(board.among([family]))
            for row in np.flatnonzero(~board.among([family])):
                prices = fit_prices(board.amounts[[row]], board.seconds[[row]], start, _BOARD_SPREAD)
                ratios += (tested.amounts @ prices / tested.seconds).tolist()
    return np.array(ratios)
