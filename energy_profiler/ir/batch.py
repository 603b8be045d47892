"""How many samples one inference of a Graph takes."""

from energy_profiler.ir.graph import ACTIVATION, Contract, Graph


def batch_of(graph: Graph) -> int:
    """The first axis of the first input, unless that holds an image's channels or a sequence's steps."""
    if not graph.inputs or len(shape := graph.inputs[0].shape) < 2 or shape[0] < 2:
        return 1
    for node in graph.nodes:
        if type(op := node.op) is not Contract:
            continue
        if op.kernel:
            samples = node.inputs[0].shape[: -len(op.kernel) - 1]
            return 1 if len(shape) == len(op.kernel) + 1 and samples in ((), (1,)) else shape[0]
        if len(shape) < 4 and (op.kind == "recurrent" or node.inputs[1].role == ACTIVATION):
            steps = op.steps if op.kind == "recurrent" else op.rows * (op.rows == op.cols)
            if steps == shape[0]:
                has_features = graph.inputs[0].dtype.is_float  # where token ids have none
                return max(shape[1], 1) if len(shape) > 1 + has_features else 1
            if steps > 1:
                break
    return shape[0]
