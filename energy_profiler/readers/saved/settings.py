"""The arguments that a Lightning checkpoint saved for its model's constructor."""

from argparse import Namespace
from contextlib import suppress
from typing import Any

from energy_profiler.readers.saved.checkpoint import entries
from energy_profiler.readers.saved.inert import Record

_MOST_VALUES = 100_000
_MAPPINGS = (".AttributeDict", "collections.OrderedDict")


class _NotPlain(Exception):
    """Making this value would run code."""


def hyperparameters(root: Any) -> dict[str, Any]:
    """Those that are plain data. The constructor's defaults stand in for the others."""
    checkpoint, settings = entries(root), {}
    saved = checkpoint.get("hyper_parameters", checkpoint.get("hparams"))
    budget = iter(range(_MOST_VALUES))  # shared parts can unfold without end

    def plain(value: Any) -> Any:
        if next(budget, None) is None:
            raise _NotPlain
        match value:
            case None | bool() | int() | float() | str():
                return value
            case list() | tuple():
                return type(value)(map(plain, value))
            case dict():
                return {plain(key): plain(item) for key, item in value.items()}
            case Record(name="torch.Size", args=(sizes,)):
                return plain(sizes)
            case Record(name="argparse.Namespace"):
                return Namespace(**plain(entries(value)))
            case Record(name=name) if name.endswith(_MAPPINGS):
                return plain(entries(value))
        raise _NotPlain

    for key, value in entries(saved).items():
        with suppress(_NotPlain, RecursionError):
            settings[key] = plain(value)
    # save_hyperparameters(config) spreads one argument out, and records its name.
    whole = checkpoint.get("hparams_name")
    return {whole: _Settings(settings), **settings} if isinstance(whole, str) and whole != "kwargs" else settings


class _Settings(dict[str, Any]):
    """The file does not say whether the argument was a dict or a Namespace."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]
