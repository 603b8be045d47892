"""What a budget can limit, and how a limit is written."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec import Struct

from energy_profiler.common.quantities import parse_quantity
from energy_profiler.errors import ProfileError, suggest
from energy_profiler.report import Generation
from energy_profiler.report.metrics import LIFE, LIMITED, OF_REQUEST, SPEED

Limits = Mapping[str, Any] | Sequence[str] | str | None
_ALIASES = {"life": LIFE, "battery": LIFE} | {metric.field: name for name, metric in OF_REQUEST.items()}


class Limit(Struct, frozen=True):
    """At most ``share`` of the baseline plus ``amount``, or for a floor at least. An absolute limit has no share."""

    metric: str
    text: str  # as it was written
    amount: float = 0
    share: float | None = None


class Accepted(Struct, frozen=True):
    """A doubt's code, or an operator that may go uncounted."""

    name: str
    place: str = "accept"  # where the user wrote it. It has to match something among the models that this covers.


class Budget(Struct, frozen=True):
    limits: tuple[Limit, ...] = ()
    must_fit: bool = False
    accepted: tuple[Accepted, ...] = ()


def metric_name(typed: str, known: Collection[str] = LIMITED) -> str:
    name = re.sub(r"[- ]", "_", typed.strip().lower())
    if (name := _ALIASES.get(name, name)) not in known:
        raise ProfileError(f"unknown metric {typed!r}; {suggest(name, known)}use one of {', '.join(known)}")
    return name


def parse_limit(metric: str, typed: object) -> Limit:
    """``150uJ`` is absolute. ``+5%``, ``-10%`` and ``+2KiB`` are relative to a baseline."""
    name, text = metric_name(metric), " ".join(str(typed).replace("−", "-").split())
    sign = {"+": 1, "-": -1}.get(text[:1], 0)
    if name == LIFE and (sign or "%" in text):
        raise ProfileError(f"cannot read {name}={text}; give the shortest life that will do, as in {LIFE}=1year")
    if "%" in text:
        if not (percent := re.fullmatch(r"[+-] ?(\d{1,9}(?:\.\d*)?|\.\d+) ?%", text)):
            raise ProfileError(
                f"cannot read {name}={text}; give a change against the baseline with its sign, as in +5%"
            )
        return Limit(name, text, share=1 + sign * float(percent[1]) / 100)
    try:
        amount = parse_quantity(text[abs(sign) :], LIMITED[name].unit)
    except ProfileError as error:
        raise ProfileError(f"the limit on {name}: {error}") from None
    return Limit(name, text, sign * amount, 1) if sign else Limit(name, text, amount)


def parse_assignment(text: str) -> Limit:
    metric, equals, limit = text.partition("=")
    if not equals:
        raise ProfileError(f"cannot read the limit {text!r}; write it as in energy=150uJ or energy=+5%")
    is_floor = LIMITED[metric_name(metric.rstrip("<> "))].is_floor
    return parse_limit(metric.rstrip("> " if is_floor else "< "), limit)


def lacks_request(metric: str, request: Generation | None) -> str:
    """Why a metric has no value for this request, if that is so."""
    least = 2 if metric in (SPEED, "energy_per_token") else int(metric in OF_REQUEST)
    if (request.generated_tokens if request else 0) >= least:
        return ""
    return f"{metric} needs a request for {least} or more tokens; add one, as in --prompt 512 --generate 128"


def absolute_limits(given: Limits) -> tuple[Limit, ...]:
    """``latency=20ms``, several of those, or a mapping."""
    if isinstance(given, Mapping):
        given = [f"{metric}={limit}" for metric, limit in given.items()]
    limits = tuple(map(parse_assignment, [given] if isinstance(given, str) else given or ()))
    if relative := [limit for limit in limits if limit.share is not None]:
        raise ProfileError(
            f"{relative[0].metric}={relative[0].text} needs a baseline, which only check has; give an absolute limit"
        )
    return limits
