"""The elementwise functions, on one case of each operand. Each gives all the cases of its result."""

from collections.abc import Callable
from math import inf, nextafter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from energy_profiler.passes.levels.cases import UNSCALED, Case, Region, Symbol, bounds_of, joint_runs, term, times
from energy_profiler.passes.levels.numbers import (
    ANY,
    BIT,
    ONE,
    ROUNDINGS,
    TESTS,
    ZERO,
    Numbers,
    between,
    compute,
    exactly,
    within,
)

_MINUS_ONE, _SIGNS = Case(exactly(-1)), exactly(-1, 1)
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


class Operand(Struct, frozen=True):
    case: Case
    whole: Symbol | None = None  # the tensor that this is a case of


def apply(kind: str, operands: list[Operand], given: dict[Any, Region]) -> list[Case]:
    if kind in TESTS:
        return _compare(kind, *operands)
    if kind == "lerp":  # a mask chooses one of its ends
        is_mask = operands[2].case.flat in (ZERO, ONE, BIT) and not operands[2].case.symbols
        return apply("where", operands[::-1], given) if is_mask else [Case(ANY)]
    if kind == "where":
        condition = operands[0].case.flat
        chosen = [operands[1]] * (condition != ZERO) + [operands[2]] * condition.holds(0)
        return [_refined(operand, given) for operand in chosen]
    cases = [operand.case for operand in operands]
    return _RULES[kind](*cases) if kind in _RULES else [_on_numbers(kind, *cases)]


def _on_numbers(kind: str, *cases: Case) -> Case:
    """The number in a buffer counts towards limits and widths. Anywhere else it merely happens to be there."""
    numbers = compute(kind, *(case.flat for case in cases))
    is_stored = any(symbol.bounds.is_single for case in cases for symbol in case.symbols)
    if is_stored and kind not in (*ROUNDINGS, "maximum", "minimum"):
        return term(Symbol({}, numbers)) if numbers.is_single else Case(Numbers(numbers.low, numbers.high))
    return Case(numbers)


def _refined(operand: Operand, given: dict[Any, Region]) -> Case:
    """The case, with what the tests that chose it say of it."""
    case = operand.case
    for (subject, scale, _), (low, high) in given.items():
        if subject is operand.whole and not scale and not (case.scale and case.numbers.span > 1):
            case = Case(within(case.flat, low, high) or case.flat)
    for (subject, scale, _), (_, high) in given.items():
        if subject is operand.whole and scale and case.flat.low >= 0 and 0 < high < inf:
            return Case(between(0, high), scale)
    return case


def _compare(kind: str, a: Operand, b: Operand) -> list[Case]:
    outcomes = compute(kind, a.case.flat, b.case.flat)
    if outcomes.is_single and not any(s.bounds.is_single for s in a.case.symbols + b.case.symbols):
        return [Case(outcomes)]
    if not a.whole or (b.whole and len(a.whole.runs) < len(b.whole.runs)):
        kind, a, b = _MIRRORED.get(kind, kind), b, a
    limit = b.case if b.case.is_term or not b.whole else term(b.whole)
    at = limit.numbers.low
    # Multiples of one scale are in order only if its sign is known.
    subject = (a.whole, limit.scale, None if bounds_of(limit.scale).low >= 0 else at)
    regions = {-1: (-inf, nextafter(at, -inf)), 0: (at, at), 1: (nextafter(at, inf), inf)}
    return [
        Case(compute(kind, exactly(side), ZERO), given=((subject, region),))
        for side, region in regions.items()
        if limit.scale or within(a.case.flat, *region) or a.case.scale
    ]


def _sign(a: Case) -> list[Case]:
    """It has two values, unless zero is one of its operand's levels or limits."""
    numbers = a.flat
    is_level = (numbers.is_discrete and numbers.holds(0)) or (
        a.numbers.is_discrete and a.numbers.holds(0) and not a.offset
    )
    has_zero = is_level or 0 in (numbers.low, numbers.high)
    if any(symbol.bounds.is_single for symbol in a.symbols):
        return [Case(exactly(-1, 1, *[0] * has_zero))]
    return [Case(exactly(*[-1] * (numbers.low < 0), *[0] * has_zero, *[1] * (numbers.high > 0)))]


def multiply(a: Case, b: Case, power: int = 1) -> Case:
    """a · b, or with a ``power`` of -1, a / b."""
    kind = "mul" if power == 1 else "div"
    if a.is_zero or (b.is_zero and power == 1):
        return Case(ZERO)
    if b.offset and power == 1 and not a.offset:
        a, b = b, a
    if b.offset or (a.offset and not b.is_term):
        return _on_numbers(kind, a, b)
    offset = a.offset and Symbol(joint_runs([a.offset, *b.symbols]), compute(kind, a.offset.bounds, b.flat))
    product = Case(compute(kind, a.numbers, b.numbers), times(a.scale, b.scale, power), offset)
    return product if offset else _normalised(product)


def _normalised(case: Case) -> Case:
    """x / max|x| lies between -1 and 1, and x / |x| is one of the two."""
    for symbol, power in case.scale:
        if (part := symbol.covers) and abs(power) == 1 and (power < 0 or symbol.is_size):
            ratio = times(times(UNSCALED, term(symbol).scale, power), part.scale, -power)
            if ratio <= case.scale:
                numbers = _SIGNS if symbol.is_size else between(0 if part.flat.low >= 0 else -1, 1)
                numbers = compute("div" if power < 0 else "mul", numbers, part.numbers)
                return Case(compute("mul", case.numbers, numbers), case.scale - ratio)
    return case


def add(a: Case, b: Case) -> Case:
    if a.is_zero or b.is_zero:
        return b if a.is_zero else a
    if a.scale == b.scale and not (a.offset and b.offset):
        return Case(compute("add", a.numbers, b.numbers), a.scale, a.offset or b.offset)
    return _on_numbers("add", a, b)


def shifted(a: Case, b: Case) -> Case:
    """a + b, where b is a zero point or the like."""
    bounds = compute("add", a.offset.bounds, b.flat) if a.offset else b.flat
    return replace(a, offset=Symbol(joint_runs([*b.symbols, *filter(None, [a.offset])]), bounds))


def negate(a: Case) -> Case:
    return multiply(a, _MINUS_ONE)


def _size(a: Case) -> list[Case]:
    if a.offset or bounds_of(a.scale).low < 0:
        return [_on_numbers("abs", a)]
    return [Case(compute("abs", a.numbers), a.scale)]


def _is_known(limit: Case) -> bool:
    return limit.flat.is_single or not limit.symbols


def _limited(kind: str, a: Case, limit: Case) -> list[Case]:
    if _is_known(a) and a.flat.is_single:
        a, limit = limit, a
    if not (a.offset or limit.offset) and (a.scale == limit.scale or limit.is_zero) and a.numbers.span > 1:
        if bounds_of(a.scale).low >= 0:
            return [Case(compute(kind, a.numbers, limit.numbers), a.scale)]
        if a.numbers.is_discrete:
            return [a, limit]
    if not _is_known(limit) and limit.is_term:
        if a.numbers.is_discrete and a.numbers.span > 1:
            return [a, limit]
        if kind == "minimum" and a.flat.low >= 0:
            return [Case(compute("mul", between(0, 1), limit.numbers), limit.scale)]
    return [_on_numbers(kind, a, limit)]


def _clamp(a: Case, low: Case, high: Case) -> list[Case]:
    is_shared = low.is_term and high.is_term and (low.scale == high.scale or low.is_zero)
    if is_shared and not _is_known(high) and not (a.numbers.is_discrete and a.numbers.span > 1):
        return [Case(between(*sorted((low.numbers.low, high.numbers.low))), high.scale)]
    return [case for raised in _limited("maximum", a, low) for case in _limited("minimum", raised, high)]


def _power(a: Case, b: Case) -> list[Case]:
    return [a if b == Case(ONE) else _on_numbers("pow", a, b)]


def _rounded_ratio(kind: str) -> Callable[[Case, Case], list[Case]]:
    return lambda a, b: [_on_numbers(kind, multiply(a, b, -1))]


_RULES: dict[str, Callable[..., list[Case]]] = {
    "add": lambda a, b: [add(a, b)],
    "sub": lambda a, b: [add(a, negate(b))],
    "neg": lambda a: [negate(a)],
    "mul": lambda a, b: [multiply(a, b)],
    "div": lambda a, b: [multiply(a, b, -1)],
    "reciprocal": lambda a: [multiply(Case(ONE), a, -1)],
    "floor_divide": _rounded_ratio("floor"),
    "trunc_divide": _rounded_ratio("trunc"),
    "ldexp": lambda a, b: [multiply(a, _on_numbers("exp2", b))],
    "pow": _power,
    "sign": _sign,
    "copysign": lambda a, b: [multiply(a, Case(_SIGNS))],
    "heaviside": lambda a, b: [Case(BIT), b],
    "signbit": lambda a: [Case(BIT)],
    "bitwise_not": lambda a: [Case(ANY)],
    "abs": _size,
    "relu": lambda a: _limited("maximum", a, Case(ZERO)),
    **dict.fromkeys(("maximum", "clamp_min"), lambda a, b: _limited("maximum", a, b)),
    **dict.fromkeys(("minimum", "clamp_max"), lambda a, b: _limited("minimum", a, b)),
    "clamp": _clamp,
    "cast": lambda a: [a],
    "literal": lambda a: [Case(a.flat) if a.flat.is_single else a],
}
