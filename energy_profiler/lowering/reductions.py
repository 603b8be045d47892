"""Operators whose output elements each read several inputs: sums, pools, norms, resampling."""

from collections.abc import Sequence
from math import ceil, gcd, log2, prod

from energy_profiler.ir.builder import Builder, derived
from energy_profiler.ir.graph import ACTIVATION, PARAMETER, Map, Move, Reduce, Shape, Value
from energy_profiler.ir.work import Work
from energy_profiler.lowering.elementwise import ADD, COMPARE, COSTS, FREE, MUL, SPECIAL, apply, noise, power
from energy_profiler.lowering.shapes import reduced

# Combining n elements takes n - 1 steps. Each entry is the node's kind, a step's work, and each result's.
_REDUCTIONS = {
    "sum": ("sum", ADD, FREE),
    "mean": ("mean", ADD, MUL),
    "prod": ("statistic", MUL, FREE),
    "max": ("statistic", COMPARE, FREE),
    "min": ("statistic", COMPARE, FREE),
    "search": ("statistic", COMPARE, FREE),  # for an index, or whether any or all are true
    "uneven_sum": ("sum", ADD, FREE),  # of groups that differ in size
    "uneven_mean": ("mean", ADD, MUL),
    "log_sum_exp": ("statistic", COSTS["logaddexp"], FREE),
}
_AFFINE = Map("affine", COSTS["affine"])


def _combining(function: str, terms: int, results: int) -> Work:
    _, step, finish = _REDUCTIONS[function]
    return step * max(terms - results, 0) + finish * results


def _named(function: str) -> str:
    return function if function in ("sum", "mean", "max", "min") else ""


def _variance(elements: int, rows: int) -> Work:
    return _combining("mean", elements, rows) * 2 + (ADD + MUL) * elements


def reduce(builder: Builder, function: str, source: Value, shape: Shape, dtype: str | None = None) -> Value:
    """Reduce whole axes by ``sum``, ``mean``, ``max`` or another of _REDUCTIONS."""
    op = Reduce(_REDUCTIONS[function][0], _combining(function, source.elements, prod(shape)), _named(function))
    return builder.emit(op, (source,), shape, dtype or source.dtype)


def largest(builder: Builder, source: Value, axes: Sequence[int], shape: Shape) -> Value:
    """A weight's keeps its axes at first, since they show which of its elements each result is a limit of."""
    kept = reduced(source.shape, axes, keep=True) if source.role == PARAMETER and axes and shape else shape
    result = reduce(builder, "max", source, kept)
    return result if kept == shape else builder.view(result, shape)


def variance(builder: Builder, source: Value, shape: Shape) -> Value:
    op = Reduce("statistic", _variance(source.elements, prod(shape)))
    return builder.emit(op, (source,), shape, source.dtype)


def vector_norm(builder: Builder, source: Value, shape: Shape, order: float) -> Value:
    if order in (0, 1) or abs(order) == float("inf"):
        terms = apply(builder, "abs" if order else "ne", source)
        return reduce(builder, "sum" if order in (0, 1) else "max" if order > 0 else "min", terms, shape)
    magnitudes = source if order % 2 == 0 else apply(builder, "abs", source)
    powers = power(builder, source.shape, source.dtype, magnitudes, order)
    return apply(builder, "sqrt", reduce(builder, "sum", powers, shape))


def log_sum_exp(builder: Builder, source: Value, shape: Shape) -> Value:
    return apply(builder, "log", reduce(builder, "sum", apply(builder, "exp", source), shape))


def scan(builder: Builder, function: str, source: Value, length: int, dtype: str) -> Value:
    """A running sum, product or maximum along rows of ``length``."""
    work = _combining(function, source.elements, source.elements // max(length, 1))
    return builder.emit(Reduce("scan", work), (source,), source.shape, dtype)


def pool(builder: Builder, function: str, source: Value, shape: Shape, window: int) -> Value:
    """A ``max`` or ``mean`` pool. Like a convolution, it counts every tap, padding included."""
    return combine(builder, function, source, shape, prod(shape) * window)


def adaptive_pool(builder: Builder, function: str, source: Value, shape: Shape) -> Value:
    """Bin i of n covers floor(i·size/n) up to ceil((i+1)·size/n), so bins can overlap."""
    if shape == source.shape:
        return builder.view(source, shape)
    if all(bins in (1, size) for size, bins in zip(source.shape, shape, strict=True)):
        return reduce(builder, function, source, shape)
    taps = prod(
        size + bins - gcd(size, bins)  # neighbours share an element unless their edge falls between two
        for size, bins in zip(source.shape, shape, strict=True)
        if bins
    )
    if function == "mean" and taps > source.elements:
        function = "uneven_mean"
    return combine(builder, function, source, shape, taps if prod(shape) else 0)


def combine(builder: Builder, function: str, source: Value, shape: Shape, taps: int) -> Value:
    """Reduce groups of any sizes, with ``taps`` members in all."""
    op = Reduce("pool", _combining(function, taps, prod(shape)), _named(function))
    return builder.emit(op, (source,), shape, source.dtype)


def scatter(builder: Builder, function: str, inputs: tuple[Value, ...], shape: Shape, dtype: str, terms: int) -> Value:
    """Combine each of ``terms`` elements with the one at its place in the first input."""
    return builder.emit(Reduce("scatter", _REDUCTIONS[function][1] * terms), inputs, shape, dtype)


def softmax(builder: Builder, source: Value, length: int, log: bool = False) -> Value:
    """Subtract the row's maximum, exponentiate, sum, and scale by one reciprocal or shift by one log."""
    rows = source.elements // max(length, 1)
    work = (
        _combining("max", source.elements, rows)
        + _combining("sum", source.elements, rows)
        + (ADD + SPECIAL + (ADD if log else MUL)) * source.elements
        + SPECIAL * rows
    )
    return builder.emit(Reduce("normalise", work), (source,), source.shape, source.dtype)


def normalise(
    builder: Builder, source: Value, length: int, weight: Value | None, bias: Value | None, centred: bool = True
) -> Value:
    """Layer, group, instance or (not centred) RMS normalisation of rows of ``length``."""
    elements = source.elements
    rows = elements // max(length, 1)
    spread = _variance(elements, rows) if centred else MUL * elements + _combining("mean", elements, rows)
    each = Work(mul=2 if weight else 1, add=1 if bias else 0)
    work = spread + (ADD + SPECIAL) * rows + each * elements
    inputs = (source, *filter(None, (weight, bias)))
    return builder.emit(Reduce("normalise", work), inputs, source.shape, source.dtype)


def batch_norm(builder: Builder, source: Value, statistics: Sequence[Value], axis: int = 1) -> Value:
    """Stored statistics and gains come down to a scale and a shift for each channel."""
    if ACTIVATION in [value.role for value in statistics]:
        return builder.emit(_AFFINE, (source, *statistics), source.shape, source.dtype)
    channels = (source.shape[axis],) + (1,) * (len(source.shape) - axis - 1)
    scale = derived(channels, source.dtype, "scale", statistics)
    shift = derived(channels, source.dtype, "shift", (scale,))
    return builder.emit(_AFFINE, (source, scale, shift), source.shape, source.dtype)


def dropout(builder: Builder, source: Value, shape: Shape | None = None) -> Value:
    """In training. The mask has the scale in it, and is of ``shape`` if whole channels are dropped."""
    return apply(builder, "mul", source, noise(builder, shape or source.shape, source.dtype, kind="bernoulli"))


def local_response_norm(builder: Builder, source: Value, size: int) -> Value:
    work = (MUL * 2 + ADD * size + SPECIAL * 2) * source.elements
    return builder.emit(Reduce("pool", work), (source,), source.shape, source.dtype)


def resample(builder: Builder, inputs: tuple[Value, ...], shape: Shape, taps: int) -> Value:
    """Each output is a weighted sum of ``taps`` inputs; with one tap, a copy of the nearest."""
    nearest = Move("copy", fills=None if inputs[1:] else ())  # a grid may point outside the image
    work = Work(mul=taps, add=taps - 1) * prod(shape)
    return builder.emit(Reduce("resample", work) if taps > 1 else nearest, inputs, shape, inputs[0].dtype)


def selection(elements: int, kept: int) -> Work:
    """Sorting, or keeping the best ``kept`` of each row: log2 comparisons an element."""
    return COMPARE * (elements * ceil(log2(max(kept, 2))))


def suppression(boxes: int) -> Work:
    """Non-maximum suppression: sort, then at worst one intersection over union for each pair of boxes."""
    return selection(boxes, boxes) + Work(mul=1, add=4, compare=7, special=1) * (boxes * (boxes - 1) // 2)


def roi_align(builder: Builder, source: Value, boxes: Value, shape: Shape, samples: int) -> Value:
    if samples <= 0:
        builder.assume("RoI align picks its samples from the size of each box; 2 × 2 a bin are counted.")
    return resample(builder, (source, boxes), shape, 4 * (samples if samples > 0 else 2) ** 2)


def roi_pool(builder: Builder, function: str, source: Value, boxes: Value, shape: Shape) -> Value:
    builder.assume("RoI pooling's bins grow with each box; 2 × 2 elements a bin are counted.")
    return reduce(builder, function, builder.emit(Move("gather"), (source, boxes), (*shape, 4), source.dtype), shape)


def fourier(elements: int, length: int, real: bool) -> Work:
    """Radix-2 transforms of ``length``: 2 multiplications and 3 additions an element and stage."""
    return Work(mul=2, add=3) * (elements * ceil(log2(max(length, 1))) // (2 if real else 1))
