"""Puts a model back as it was before a forward pass."""

from __future__ import annotations

import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import chain
from operator import is_
from types import SimpleNamespace
from typing import Any

import numpy
import torch
from torch import Tensor, nn

from energy_profiler.capture import private

# A module's own caches are near and small. Past these limits lie trainers and data sets.
_MAX_DEPTH = 4
_MAX_ITEMS = 10_000
_MAX_ARRAY_BYTES = 2**20


@cache
def holds_state(kind: Any) -> bool:
    """Whether a forward pass might set attributes on such an object. Loggers, locks and queues are shared."""
    if issubclass(kind, Tensor | nn.Module | type) or not (kind.__dictoffset__ or hasattr(kind, "__slots__")):
        return False
    return kind is SimpleNamespace or kind.__module__.partition(".")[0] not in {
        *sys.stdlib_module_names,
        "torch",
    }


_SKIPPED = frozenset({int, float, bool, str, type(None)})
_DICTS = frozenset({dict, OrderedDict, defaultdict, Counter})
_CONTAINERS = _DICTS | {set, list, deque}
_PARAMETER = nn.Parameter
_Part = Callable[[Any], Iterable[Any]]  # a container's items, keys or values
_flatten = chain.from_iterable


class Snapshot:
    """The attributes of modules, the containers and plain objects in them, and tensors about to change."""

    def __init__(self, modules: list[nn.Module]) -> None:
        self._empty: list[Any] = []
        self._dicts: dict[int, dict[Any, Any]] = {}
        self._collections: dict[int, Any] = {}
        self._leaves: list[Tensor] = []
        self._undo: list[Callable[[], Any]] = []
        self._tensors: dict[int, tuple[Tensor, Tensor]] = {}
        self._storages: dict[int, tuple[torch.UntypedStorage, torch.UntypedStorage]] = {}
        self._modules, self._classes, self._attributes = modules, list(map(type, modules)), list(map(vars, modules))
        skipped = {*_SKIPPED, *self._classes}
        level = list(_flatten(map(dict.values, self._attributes)))
        for depth in reversed(range(_MAX_DEPTH + 1)):
            level = self._sort(level, depth, skipped)
            if not level:
                break
        self._dict_copies = [found.copy() for found in self._dicts.values()]
        self._collection_copies = [found.copy() for found in self._collections.values()]
        self._requires_grad = [tensor.requires_grad for tensor in self._leaves]
        for module, attributes in zip(modules, self._attributes, strict=True):
            if "_c" in attributes and isinstance(module, torch.jit.ScriptModule):
                self._undo += [partial(setattr, module, *item) for item in private.script_attributes(module).items()]
            object.__setattr__(module, "__dict__", attributes.copy())

    def _sort(self, items: list[Any], depth: int, skipped: set[Any]) -> list[Any]:
        """Note each item that could change. The result is what those hold."""
        empty, inside = self._empty, []
        for item in items:
            kind: Any = type(item)
            if kind in _CONTAINERS:
                if not item:
                    empty.append(item)
                elif id(item) not in (held := self._dicts if kind in _DICTS else self._collections):
                    held[id(item)] = item
                    if len(item) <= _MAX_ITEMS:
                        inside += item.values() if kind in _DICTS else item
            elif kind in skipped:
                continue
            elif kind is tuple:
                if item and type(item[0]) is not int:
                    inside += item[:_MAX_ITEMS]
            elif kind is _PARAMETER or kind is Tensor:
                self._leaves.append(item)
                if attributes := item.__dict__:
                    self._dicts[id(attributes)] = attributes
                else:
                    empty.append(attributes)
            elif kind is numpy.ndarray:
                if item.flags.writeable and item.nbytes <= _MAX_ARRAY_BYTES:
                    self._undo.append(partial(numpy.copyto, item, item.copy()))
            elif kind is torch.Generator:
                self._undo.append(partial(item.set_state, item.get_state()))
            elif depth and holds_state(kind) and kind.__dictoffset__:
                inside.append(item.__dict__)
        return inside

    def plain_tensor_ids(self) -> set[int]:
        """Those of the model's buffers and tensor attributes."""
        return {id(tensor) for tensor in self._leaves if type(tensor) is Tensor}

    def replaced(self) -> Iterator[tuple[Any, Any]]:
        """What attributes and containers held before, beside what they hold now, where those differ."""
        dicts = zip(map(vars, self._modules), self._attributes, strict=True)
        for now, before in chain(dicts, self._changed_dicts()):
            if not all(map(is_, before.values(), map(now.get, before))):
                yield from ((old, now[key]) for key, old in before.items() if now.get(key, old) is not old)
        for now, before in self._changed_collections():
            yield list(before), list(now)

    def _changed_dicts(self) -> list[tuple[Any, Any]]:
        return _changed(list(self._dicts.values()), self._dict_copies, iter, dict.values)

    def _changed_collections(self) -> list[tuple[Any, Any]]:
        return _changed(list(self._collections.values()), self._collection_copies, iter)

    def save_tensor(self, tensor: Tensor, contents: bool) -> None:
        """Call before an operator changes the tensor's shape or data pointer, or also its ``contents``."""
        if id(tensor) not in self._tensors:
            self._tensors[id(tensor)] = (tensor, tensor.detach())
        if contents:
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in self._storages:
                self._storages[storage.data_ptr()] = (storage, storage.clone())

    def restore(self) -> None:
        for storage, contents in self._storages.values():
            storage[: len(contents)].copy_(contents)
        for tensor, before in self._tensors.values():
            tensor.data = before
        for container in filter(None, self._empty):
            container.clear()
        for container, before in self._changed_dicts() + self._changed_collections():
            container.clear()
            (container.extend if isinstance(container, list | deque) else container.update)(before)
        for module, kind, attributes in zip(self._modules, self._classes, self._attributes, strict=True):
            if type(module) is not kind:  # a lazy module changes class when it is first run
                module.__class__ = kind
            object.__setattr__(module, "__dict__", attributes)
        for tensor, requires_grad in zip(self._leaves, self._requires_grad, strict=True):
            if tensor.requires_grad != requires_grad:
                tensor.requires_grad = requires_grad
        for undo in self._undo:
            undo()


def _changed(containers: list[Any], copies: list[Any], *parts: _Part) -> list[tuple[Any, Any]]:
    """Each container that no longer holds the very objects of its copy, with that copy."""

    if not containers or _same(containers, copies, parts):  # the usual case, and far quicker in one go
        return []
    return [(now, before) for now, before in zip(containers, copies, strict=True) if not _same([now], [before], parts)]


def _same(now: list[Any], before: list[Any], parts: Iterable[_Part]) -> bool:
    return list(map(len, now)) == list(map(len, before)) and all(
        all(map(is_, _flatten(map(part, now)), _flatten(map(part, before)))) for part in parts
    )
