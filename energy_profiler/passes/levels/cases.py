"""What one element of a tensor can be: in each of a few cases, some numbers times a scale, plus an offset.

``where(w > d, a, 0)`` is ``{1} × a`` given that w > d, and ``{0}`` given that w ≤ d.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from math import inf, prod
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from energy_profiler.ir.graph import Shape
from energy_profiler.passes.levels.numbers import ANY, ONE, ZERO, Numbers, compute, union

# By axis, counted from the end: for how many positions on end a number stays the same. Along others it never changes.
Runs = dict[int, int]


class Symbol(Struct, frozen=True, eq=False):
    """A tensor whose numbers we do not know."""

    runs: Runs
    bounds: Numbers = ANY
    covers: "Case | None" = None  # this is at least as large as that, in size
    is_size: bool = False  # and no larger
    reshapes: "tuple[Symbol, Shape] | None" = None  # what this was before it was reshaped, and in what shape


Scale = frozenset[tuple[Symbol, int]]  # a product of powers
UNSCALED: Scale = frozenset()
Region = tuple[float, float]


class Case(Struct, frozen=True):
    numbers: Numbers
    scale: Scale = UNSCALED
    offset: Symbol | None = None
    given: tuple[tuple[Any, Region], ...] = ()  # where this case applies: the region that each subject lies in
    is_padding: bool = False

    @property
    def symbols(self) -> list[Symbol]:
        return [symbol for symbol, _ in self.scale] + ([self.offset] if self.offset else [])

    @property
    def is_zero(self) -> bool:
        return self.numbers == ZERO and not self.offset

    @property
    def is_term(self) -> bool:
        """Whether it is one number times its scale."""
        return self.numbers.is_single and not self.offset

    @property
    def flat(self) -> Numbers:
        """All that it can be, whatever the scale and offset."""
        numbers = compute("mul", self.numbers, bounds_of(self.scale)) if self.scale else self.numbers
        return compute("add", numbers, self.offset.bounds) if self.offset else numbers


def term(symbol: Symbol) -> Case:
    return Case(ONE, frozenset({(symbol, 1)}))


def bounds_of(scale: Scale) -> Numbers:
    bounds = ONE
    for symbol, power in scale:
        factor = symbol.bounds if power > 0 else compute("reciprocal", symbol.bounds)
        for _ in range(min(abs(power), 4)):
            bounds = compute("mul", bounds, factor if abs(power) <= 4 else ANY)
    return bounds


def times(a: Scale, b: Scale, power: int = 1) -> Scale:
    powers = dict(a)
    for symbol, own in b:
        powers[symbol] = powers.get(symbol, 0) + own * power
    return frozenset(pair for pair in powers.items() if pair[1])


def flat(cases: Iterable[Case]) -> Numbers:
    return reduce(union, (case.flat for case in cases))


def joined(cases: Sequence[Case]) -> Case:
    """One case for them all, with no scale. The number that a scale happens to hold makes no levels."""
    numbers = flat(cases)
    return Case(Numbers(numbers.low, numbers.high) if any(case.scale for case in cases) else numbers)


def merged(cases: Iterable[Case]) -> list[Case]:
    """One case for each scale and offset, wherever it applies. Zero goes with any scale, unless it is padding."""
    groups: dict[tuple[Scale, Symbol | None, bool], Numbers] = {}
    for case in sorted(cases, key=lambda case: case.is_zero):
        key = (case.scale, case.offset, False)
        if case.is_zero:
            key = (UNSCALED, None, True) if case.is_padding else next((k for k in groups if not any(k[1:])), key)
        groups[key] = union(groups[key], case.numbers) if key in groups else case.numbers
    return [Case(numbers, scale, offset, (), pads) for (scale, offset, pads), numbers in groups.items()]


def together(choices: Sequence[Sequence[Case]]) -> Iterator[tuple[tuple[Case, ...], dict[Any, Region]]]:
    """Each way to take one case of each that can apply at once, and where it applies."""
    if not choices:
        yield (), {}
        return
    for earlier, given in together(choices[:-1]):
        for case in choices[-1]:
            if (both := narrowed(given, case.given)) is not None:
                yield (*earlier, case), both


def narrowed(given: dict[Any, Region], further: Iterable[tuple[Any, Region]]) -> dict[Any, Region] | None:
    """None if they contradict each other."""
    both = dict(given)
    for subject, (low, high) in further:
        before = both.get(subject, (-inf, inf))
        both[subject] = low, high = max(low, before[0]), min(high, before[1])
        if low > high:
            return None
    return both


def plain(case: Case) -> Case:
    return replace(case, given=(), is_padding=False)


def runs_of(shape: Shape) -> Runs:
    return {axis - len(shape): 1 for axis, size in enumerate(shape) if size > 1}


def joint_runs(symbols: Iterable[Symbol]) -> Runs:
    runs: Runs = {}
    for axis, run in (pair for symbol in symbols for pair in symbol.runs.items()):
        runs[axis] = run if runs.get(axis, run) == run else 1
    return runs


def reshaped(runs: Runs, before: Shape, after: Shape) -> Runs:
    """An axis covers a span of strides in the flat index. A number changes along each axis that meets its span."""
    result: Runs = {}
    for old, run in runs.items():
        stride = prod(before[old:]) // before[old]
        least, most = stride * run, stride * before[old]
        for axis in runs_of(after):
            high = prod(after[axis:])
            low = high // after[axis]
            if least % high and low % most:
                new = least // low if least % low == 0 and high % least == 0 else 1
                result[axis] = min(result.get(axis, new), new)
    return result
