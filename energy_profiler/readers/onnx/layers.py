"""Which of the user's modules an ONNX node came from."""

import re
from itertools import islice

from energy_profiler.ir.graph import ROOT_LAYER, Contract, Node, View
from energy_profiler.readers.onnx.program import Body, Step

_QUOTED = re.compile(r"'([^']*)'")
_REPEATED_CALL = re.compile(r"_\d+$")


class LayerNames:
    def __init__(self, body: Body) -> None:
        self._owners = {name.rpartition(".")[0] for name in body.initialisers}
        self._seen: set[str] = set()
        self._types: dict[str, tuple[int, dict[str, None]]] = {}

    def of(self, step: Step) -> tuple[str, str]:
        """The layer's name, and its class if the file keeps that."""
        # torch.onnx.export lists the enclosing modules and then the operator.
        paths = _QUOTED.findall(step.metadata.get("pkg.torch.onnx.name_scopes", ""))[:-1]
        classes = _QUOTED.findall(step.metadata.get("pkg.torch.onnx.class_hierarchy", ""))[:-1]
        if "FuseBatchNorm" in step.metadata.get("pkg.onnxscript.rewriter.rule_name", ""):
            # The fused node is labelled as the norm, but its weight keeps the name of the layer before.
            for name in step.inputs[1:2]:
                if name.endswith(".weight"):
                    return name.removesuffix(".weight"), ""
        if paths:
            return paths[-1] or ROOT_LAYER, classes[-1].rpartition(".")[2] if classes else ""
        if step.name.startswith("/"):
            return self._scoped(step.name[:1000].split("/")[1:-1]) or ROOT_LAYER, ""
        return step.name or next(filter(None, step.outputs), step.op), ""

    def note(self, layer: str, step: Step, kind: str, nodes: list[Node]) -> None:
        """A layer whose class the file does not keep is typed by its contractions, or else by its other operators."""
        ops = {type(node.op) for node in nodes}
        rank = 3 if kind else 2 if Contract in ops else 1 if ops - {View} else 0
        if layer not in self._types or rank > self._types[layer][0]:
            self._types[layer] = rank, {}
        if rank == self._types[layer][0]:
            self._types[layer][1][kind or step.op] = None

    def types(self) -> dict[str, str]:
        return {
            layer: "+".join(islice(kinds, 3)) + ("+…" if len(kinds) > 3 else "")
            for layer, (_, kinds) in self._types.items()
        }

    def _scoped(self, scopes: list[str]) -> str:
        """With dynamo=False, layer1.0.relu is written /layer1/layer1.0/relu/Relu, and its second call relu_1."""
        path = previous = ""
        for scope in scopes:
            own = scope.removeprefix(f"{previous}.")
            path, previous = f"{path}.{own}" if path else own, scope
            first_call = _REPEATED_CALL.sub("", path)
            if first_call in self._seen and path not in self._owners:
                path = first_call
            self._seen.add(path)
        return path
