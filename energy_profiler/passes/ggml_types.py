"""Gives each weight that has the name of a llama.cpp format the type that ``llama-quantize`` would choose for it.

Before: down = x @ w: q4_k_m, logits = y @ table: q4_k_m
After:  down = x @ w: block_q6_k or block_q4_k, by its block, logits = y @ table: block_q6_k
"""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from energy_profiler.ir.dtypes import DTYPES
from energy_profiler.ir.graph import Contract, Graph
from energy_profiler.passes.widths import Widths, narrowed, weights_of

_BLOCK = re.compile(r"\.(\d+)\.")
_SENSITIVE = ("v_proj", "down_proj", "w2")
_FOR_ODD_ROWS = {  # of a length that 256 does not divide
    "q2_k": "iq4_nl",
    "q3_k": "iq4_nl",
    "iq4_xs": "iq4_nl",
    "q4_k": "q5_0",
    "q5_k": "q5_1",
    "q6_k": "q8_0",
}


class Recipe(NamedTuple):
    """The ``layers`` of the blocks that are ``chosen``, by their number and their count, get the ``wider`` type."""

    base: str
    wider: str = ""
    layers: tuple[str, ...] = _SENSITIVE
    chosen: Callable[[int, int], bool] = lambda at, blocks: True


def _ends_and_every_third(at: int, blocks: int) -> bool:
    return at < blocks // 8 or at >= 7 * blocks // 8 or (at - blocks // 8) % 3 == 2


# The formats that are left out need an importance matrix, or are mixed by rules that are not followed here.
RECIPES = {
    **{name: Recipe(name) for name in ("q4_0", "q4_1", "q5_0", "q5_1", "q6_k", "q8_0", "iq4_xs", "iq4_nl")},
    "q2_k": Recipe("q2_k", "q3_k", (*_SENSITIVE, "o_proj")),
    "q3_k_s": Recipe("q3_k"),
    "q3_k_m": Recipe("q3_k", "q4_k", (*_SENSITIVE, "o_proj")),
    "q3_k_l": Recipe("q3_k", "q5_k", (*_SENSITIVE, "o_proj")),
    "q4_k_s": Recipe("q4_k", "q5_k", chosen=lambda at, blocks: at < blocks // 8),
    "q4_k_m": Recipe("q4_k", "q6_k", chosen=_ends_and_every_third),
    "q5_k_s": Recipe("q5_k"),
    "q5_k_m": Recipe("q5_k", "q6_k", chosen=_ends_and_every_third),
}


def as_quantised(graph: Graph, recipes: Mapping[str, Recipe] = RECIPES) -> Graph:
    """Of a request, whose first output is the logits."""
    named = [
        (node, weights[0]) for node in graph.nodes if (weights := weights_of(node)) and weights[0].dtype in recipes
    ]
    if not named:
        return graph
    blocks = 1 + max(_block(node.layer) for node, _ in named)
    products = [
        (node.op, weight) for node, weight in named if type(node.op) is Contract and not _BLOCK.search(node.layer)
    ]
    heads = {weight for op, weight in products if op.cols == graph.outputs[0].shape[-1]}  # with a table that is tied
    chosen = {}
    for node, weight in named:
        kind, wider, layers, is_chosen = recipes[weight.dtype]
        if weight in heads or node.layer.endswith("embed_tokens_per_layer"):
            kind = "q8_0" if kind == "q8_0" else "q6_k"
        elif wider and node.layer.endswith(layers) and is_chosen(_block(node.layer), blocks):
            kind = wider
        if (node.op.depth if type(node.op) is Contract else weight.shape[-1]) % 256:
            kind = _FOR_ODD_ROWS.get(kind, kind)
        chosen[id(node)] = Widths(DTYPES[f"block_{kind}"])
    return narrowed(graph, chosen)


def _block(layer: str) -> int:
    return int(found[1]) if (found := _BLOCK.search(layer)) else 0
