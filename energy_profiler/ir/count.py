"""The arithmetic of each node, and the dtype it is done in."""

from energy_profiler.ir.graph import ACTIVATION, DTYPE_BITS, FLOATS, Contract, Map, Node, Reduce, Work

NO_WORK = Work()


def work(node: Node) -> Work:
    op = node.op
    if type(op) is Contract:
        return Work(macs=op.terms) if op.product == "mul" else Work(adder_terms=op.terms)
    if type(op) is Map:
        return op.work * node.outputs[0].elements
    return op.work if type(op) is Reduce else NO_WORK


def arithmetic_dtype(node: Node) -> str:
    """Floats outrank quantised integers, which outrank indices and masks."""
    if type(node.op) is Contract:
        data = node.inputs[0].storage.dtype
        if data in FLOATS:  # narrower weights are widened as they are read
            return data
        dtypes = {data, node.inputs[1].storage.dtype}
    else:
        dtypes = {(v.base or v).dtype for v in node.inputs + node.outputs if v.role == ACTIVATION}
    if len(dtypes) == 1:
        return dtypes.pop()
    return max(dtypes, key=lambda d: (d in FLOATS, d == "int8", d != "bool", DTYPE_BITS[d], d), default="float32")


def operations(work: Work) -> tuple[int, int, int, int]:
    """Multiplications, additions, comparisons and special functions."""
    return work.mul + work.macs, work.add + work.macs + 2 * work.adder_terms, work.compare, work.special
