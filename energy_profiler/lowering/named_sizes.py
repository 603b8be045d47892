"""The sizes and trip counts that the data decides, which the user gives by name with ``--size``."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral

from msgspec import Struct

from energy_profiler.errors import ProfileError

NO_BOUND = 2**31 - 1  # exporters write this, or more, for a loop without a limit

_SETTING = re.compile(r"\s*(\w+)\s*=\s*(\d{1,10})\s*", re.ASCII)

Sizes = Mapping[str, int] | Sequence[str] | str | None


class Unbounded(ProfileError):
    """Nothing bounds a size or a trip count, and the user has not given it."""


class Given(Struct, frozen=True):
    sizes: Mapping[str, int] = {}
    measured: dict[Hashable, list[int]] | None = None  # with real samples: the trips that each loop has made on them
    asked: set[str] = set()


_given: ContextVar[Given] = ContextVar("given")


def given() -> Given:
    return _given.get(None) or Given()


def parse_sizes(sizes: Sizes) -> dict[str, int]:
    if isinstance(sizes, Mapping):
        sizes = [f"{name}={int(size) if isinstance(size, Integral) else size}" for name, size in sizes.items()]
    parsed = {}
    for text in sizes if isinstance(sizes, list | tuple) else [sizes] if sizes else []:
        if not (match := _SETTING.fullmatch(str(text))) or int(match[2]) >= NO_BOUND:
            raise ProfileError(
                f"--size {str(text)[:80]!r} is not a name and a whole number below {NO_BOUND:,}; "
                "write it as in --size trips=100"
            )
        parsed[match[1]] = int(match[2])
    return parsed


@contextmanager
def giving(sizes: Sizes, can_measure: bool) -> Iterator[None]:
    """A model that is read inside gets these sizes, however deep in a reader it meets the need."""
    token = _given.set(current := Given(parse_sizes(sizes), {} if can_measure else None))
    try:
        yield
    finally:
        _given.reset(token)
    if unused := [name for name in current.sizes if name not in current.asked]:
        remedy = f"it has {', '.join(sorted(current.asked)[:8])}" if current.asked else "leave out --size"
        raise ProfileError(f"the model has no size {unused[0][:80]!r} that its data decides; {remedy}")
