"""The user's layer names, from the module stack that each call carries."""

import re

from energy_profiler.ir.graph import ROOT_LAYER

_NO_MODULE = "_empty_nn_module_stack"
# A repeated call's number, and a child that only stores its parent's weights.
_NOT_A_NAME = re.compile(r"@\d+$|(?:^|\.)parametrizations(?:\..*)?$")


class Layers:
    def __init__(self, types: dict[str, str]) -> None:
        self._types = types
        self._innermost: dict[str, str | None] = {}

    def of_call(self, stack: str) -> str | None:
        """``stack`` is key,path,class for each running module, joined by semicolons."""
        if stack not in self._innermost:
            layer = None
            for entry in stack.split(";"):
                *names, kind = entry.split(",")
                if len(names) > 1 and not entry.startswith(_NO_MODULE):
                    layer = _layer(",".join(names[len(names) // 2 :]))  # the key has the path's commas too
                    self._types.setdefault(layer, kind.rpartition(".")[2])
            self._innermost[stack] = layer
        return self._innermost[stack]

    def of_weights(self, owner: str, caller: str) -> str:
        """A linear or convolution layer whose parent uses its weights without calling it still gets the work."""
        kind = self._types.get(owner, "Linear")
        is_child = caller == ROOT_LAYER or owner.startswith(f"{caller}.")
        return owner if is_child and kind.startswith(("Linear", "Conv")) else caller


def holder(name: str) -> str:
    """The layer that holds the parameter of this dotted name."""
    return _layer(name.rpartition(".")[0])


def _layer(path: str) -> str:
    return _NOT_A_NAME.sub("", path) or ROOT_LAYER
