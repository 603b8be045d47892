"""How many samples one inference of a Graph takes."""

from math import prod

from energy_profiler.common.shared import shared
from energy_profiler.ir.graph import ACTIVATION, Contract, Graph


@shared
def batch_of(graph: Graph) -> int:
    """The first axis of the first input that has several, unless the model runs along that axis.

    The first convolution, recurrent layer or attention shows how many independent slices there are. The batch
    divides that number, so failing the first axis it is a sequence's second, or another input's first.
    """
    inputs = [value for value in graph.inputs if len(value.shape) > 1]
    if not inputs or (shape := inputs[0].shape)[0] < 2:
        return 1
    has_features = inputs[0].dtype.is_float  # where token ids have none
    others = [*shape[1 : len(shape) - has_features][:1], *(value.shape[0] for value in inputs[1:])]
    for node in graph.nodes:
        if type(op := node.op) is not Contract or op.gradient:
            continue
        if op.kernel:
            if len(shape) > max(len(op.kernel) + 1, 3):  # images or volumes, with the batch first
                break
            slices, steps = prod(node.inputs[0].shape[: -len(op.kernel) - 1]), 0
        elif len(shape) > 3 or op.rows < 2:
            continue
        elif op.kind == "recurrent":
            slices, steps = op.rows // max(op.steps, 1), op.steps
        elif node.inputs[1].role == ACTIVATION and (op.groups > 1 or op.rows in (op.cols, op.depth)):
            slices, steps = op.groups, op.rows  # attention has a group for each head of each sample
        else:
            continue
        if steps != shape[0]:
            sizes = [shape[0], *others]
        else:  # a sequence first, or a batch that happens to be as long. A few heads alone are no batch.
            sizes = [*others, shape[0]] if slices > steps or op.kind == "recurrent" else others
        return next((size for size in sizes if size and slices % size == 0), 1)
    return shape[0]
