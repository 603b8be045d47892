"""Notice a file that takes its weights as inputs, as an export without its parameters does."""

import re
from collections.abc import Mapping

from energy_profiler.ir.builder import Builder
from energy_profiler.ir.doubts import Code
from energy_profiler.ir.graph import Contract, Value

_PARAMETER = re.compile(r"[./](weight|bias|kernel|running_mean|running_var)(_\w+|:0)?$")


def doubt_fed_weights(builder: Builder, fixed_inputs: Mapping[Value, str]) -> None:
    """``fixed_inputs`` names the inputs that have no free size."""
    sources = {value: value for value in fixed_inputs}
    fed = {value for value, name in fixed_inputs.items() if _PARAMETER.search(name)}
    for node in builder.nodes:
        origins = [sources.get(value.storage) for value in node.inputs]
        if type(node.op) is Contract:
            weight = origins[1]
            # A product of two stacks of matrices is attention, and one of an input with itself is a Gram matrix.
            if weight and weight is not origins[0] and (node.op.kind != "matmul" or len(weight.shape) == 2):
                fed.add(weight)
        elif node.op.kind == "gather":
            table, indices = origins[0], origins[-1]
            if table and len(table.shape) == 2 and table.shape[0] > 1 and indices and indices.dtype != "bool":
                fed.add(table)  # another input indexes it, and is no mask
        elif len(made := [one for one, value in zip(origins, node.inputs, strict=True) if value.elements > 1]) == 1:
            sources.update({value: made[0] for value in node.outputs if made[0] and value.elements == made[0].elements})
    if fed:
        first = next(name for value, name in fixed_inputs.items() if value in fed)
        builder.doubt(
            Code.WEIGHTS_AS_INPUTS,
            f"{sum(value.elements for value in fed):,} weights are inputs of the file, first {first[:80]!r}, so they "
            "count as RAM and not as parameters or flash; export it with its weights",
        )
