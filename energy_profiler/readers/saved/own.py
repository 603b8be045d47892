"""The classes and functions that ``--arch net.py`` supplies to a saved module."""

import inspect
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from energy_profiler.errors import ProfileError
from energy_profiler.readers.request import unused_arch
from energy_profiler.readers.source import import_source, split_source

# A name from one of these packages never means a class of the user's that is called the same.
LIBRARIES = ("torch.", "torchvision.", "timm.", "builtins.", "collections.", "numpy.", "posix.", "nt.")
_INSTALLED = frozenset({"site-packages", "dist-packages"})
# Classes that make code from their pickled state.
_CODE_HOLDERS = (torch.fx.GraphModule, torch.jit.ScriptModule)


class OwnCode:
    """The user's file is run only once a name is asked for that the stock layers lack."""

    def __init__(self, arch: str | None) -> None:
        self._arch = arch
        source = split_source(arch) if arch else None
        self.path: Path | None = source[0] if source else None
        self._model_name = source[1] if source else ""
        self._renamed: dict[int, str] = {}
        self._used = False

    @cached_property
    def _names(self) -> dict[str, Any]:
        if self.path is None:
            return {}
        try:
            source = import_source(self.path, self._model_name or None)
        except ProfileError as error:
            raise ProfileError(f"needs its classes, but {error}") from error
        return {name: value for name, value in vars(source).items() if callable(value)}

    def find(self, saved_name: str) -> Any:
        """What the user's file defines or imports under that name, whichever module it was saved from."""
        exact = (value for value in self._names.values() if _full_name(value) == saved_name)
        found = next(exact, None)
        if found is None and not saved_name.startswith(LIBRARIES):
            found = self._names.get(saved_name.rpartition(".")[2])
            # Two saved classes with one name are not both this one.
            if _full_name(found).startswith(LIBRARIES) or self._renamed.setdefault(id(found), saved_name) != saved_name:
                return None
        self._used |= found is not None
        return found

    def name_root(self, saved_name: str) -> None:
        """``net.py:Net`` also stands for a model whose class has been renamed since."""
        if self._model_name and not saved_name.startswith(LIBRARIES) and self.find(saved_name) is None:
            self._names[saved_name.rpartition(".")[2]] = self._names.get(self._model_name)

    def layer_class(self, name: str) -> type[nn.Module] | None:
        found = self.find(name)
        is_layer = isinstance(found, type) and issubclass(found, nn.Module) and not issubclass(found, _CODE_HOLDERS)
        return found if is_layer else None

    def written_by_user(self, name: str) -> Any:
        """Any other class, or a function. One from a library, such as ``os.system``, is never handed out."""
        found = self.find(name)
        if self.path is None or not (isinstance(found, type) or inspect.isfunction(found)):
            return None
        home = Path(getattr(sys.modules.get(found.__module__), "__file__", None) or "/").resolve()
        installed = (
            not _INSTALLED.isdisjoint(home.parts) or found.__module__.partition(".")[0] in sys.stdlib_module_names
        )
        return found if home.is_relative_to(self.path.resolve().parent) and not installed else None

    def notes(self, module: nn.Module) -> tuple[str, ...]:
        if not self._used:
            return unused_arch(self._arch)
        if self._model_name and self._model_name != type(module).__name__:
            return (f"--arch supplied only the classes: the saved model is a {type(module).__name__}.",)
        return ()


def _full_name(value: Any) -> str:
    return f"{getattr(value, '__module__', '')}.{getattr(value, '__qualname__', '')}"
