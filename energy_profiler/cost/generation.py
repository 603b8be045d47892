"""The figures of a request to a language model, from the layers of its prompt and of its steps."""

from collections.abc import Sequence
from math import fsum

from msgspec.structs import replace

from energy_profiler.ir.graph import ROOT_LAYER, Graph, LayerInfo
from energy_profiler.report import Generation, Layer

PROMPT, STEPS = "prompt", "steps"


def with_steps_apart(graph: Graph) -> Graph:
    """Each layer becomes ``prompt.NAME``, with the parameters, and ``steps.NAME``. Until now a glob matched both."""
    if not graph.tokens:
        return graph
    layers = {_row(PROMPT, name): info for name, info in graph.layers.items()}
    nodes = []
    for node in graph.nodes:
        row = _row(STEPS if node.is_step else PROMPT, node.layer)
        nodes.append(replace(node, layer=row))
        if node.is_step:
            shape = node.outputs[0].shape if node.outputs else None
            layers[row] = LayerInfo(graph.layers[node.layer].type, output_shape=shape)
    return replace(graph, nodes=tuple(nodes), layers=layers)


def _row(part: str, layer: str) -> str:
    return part if layer == ROOT_LAYER else f"{part}.{layer}"


def request_sizes(graph: Graph) -> tuple[int, int]:
    """The prompt's tokens and the logits of one token, or zeros for a single pass."""
    return (graph.tokens.prompt, graph.outputs[0].shape[-1]) if graph.tokens else (0, 0)


def is_of_steps(layer: Layer) -> bool:
    return layer.name.partition(".")[0] == STEPS


def figures(graph: Graph, layers: Sequence[Layer]) -> Generation | None:
    if not (tokens := graph.tokens):
        return None
    steps, stepping = tokens.generated - 1, list(filter(is_of_steps, layers))
    seconds, joules = _total(stepping, "latency_s"), _total(stepping, "energy_j")
    return Generation(
        tokens.prompt,
        tokens.generated,
        first_token_s=_total([layer for layer in layers if not is_of_steps(layer)], "latency_s"),
        tokens_per_s=steps / seconds if seconds else None,
        energy_per_token_j=joules / steps if joules and steps else None,
        cache_bytes=sum(value.size_bytes for value in graph.state),
    )


def _total(layers: Sequence[Layer], field: str) -> float | None:
    column = [getattr(layer, field) for layer in layers]
    return None if None in column else fsum(column)
