"""Variables that are in no ``__dict__`` of a model's: slots, class attributes, globals and closures."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

_CODE = (FunctionType, ModuleType, type, property, staticmethod, classmethod)


class Place(NamedTuple):
    name: str
    get: Callable[[], Any]
    set: Callable[[Any], Any]


def attribute(holder: Any, name: str) -> Place:
    return Place(name, partial(getattr, holder, name, None), partial(setattr, holder, name))


def entry(holder: Any, key: Any) -> Place:
    return Place(str(key), partial(holder.__getitem__, key), partial(holder.__setitem__, key))


def own_attribute(holder: Any, name: Any) -> Place:
    """In whichever ``__dict__`` the holder has at the time, without its ``__setattr__``."""
    return Place(name, lambda: vars(holder)[name], lambda item: vars(holder).update({name: item}))


def slots(holder: Any) -> Iterator[Place]:
    names = (name for name, _ in inspect.getmembers(type(holder), inspect.ismemberdescriptor) if name[:2] != "__")
    return (attribute(holder, name) for name in names if hasattr(holder, name))


@lru_cache(maxsize=1024)
def of_class(kind: type) -> tuple[Place, ...]:
    """The shared variables that a module's ``forward`` can reach. PyTorch's own layers keep nothing there."""
    classes = [base for base in kind.__mro__ if not base.__module__.startswith(("torch.", "builtins"))]
    return _named_by([vars(base).get("forward") for base in classes], classes)


def of_function(function: FunctionType) -> tuple[Place, ...]:
    return () if str(function.__module__).startswith("torch.") else _named_by([function], [])


def _named_by(functions: Iterable[Any], classes: list[type]) -> tuple[Place, ...]:
    """Follows calls of methods, and of functions in the same file."""
    places: dict[tuple[int, str], Place] = {}
    pending = [inspect.unwrap(function) for function in functions if type(function) is FunctionType]
    for function in pending:
        code, scope = getattr(function, "__code__", None), getattr(function, "__globals__", {})
        if code is None:
            continue
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        found = [(cell, attribute(cell, "cell_contents")._replace(name=name)) for name, cell in cells]
        for name in code.co_names:
            owners = (base for base in classes if name in vars(base) and not name.startswith("__"))
            found += [(base, attribute(base, name)._replace(get=partial(vars(base).get, name))) for base in owners]
            found += [(scope, entry(scope, name)._replace(get=partial(scope.get, name)))] if name in scope else []
        for holder, place in found:
            try:
                held = place.get()
            except ValueError:  # a closure's variable that was never set
                continue
            if not isinstance(held, _CODE):
                places[id(holder), place.name] = place
            elif (
                type(held) is FunctionType and held not in pending and (holder in classes or held.__globals__ is scope)
            ):
                pending.append(held)
    return tuple(places.values())
