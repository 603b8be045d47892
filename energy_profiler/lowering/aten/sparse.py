"""Products with a sparse matrix, which have a term for each of its stored entries."""

from typing import Any

from energy_profiler.ir.builder import Builder
from energy_profiler.ir.graph import Contract, Value
from energy_profiler.lowering.aten.rule import values_in

# Each product, by the places of its two factors among its tensors. Any other tensor is added to the result.
FACTORS = {
    name: places
    for names, places in (
        ("mm bmm mv matmul linear smm hspmm _sparse_mm _sparse_sparse_matmul _sparse_mm_reduce_impl", (0, 1)),
        ("addmm addmv baddbmm sspaddmm _sparse_addmm sparse_sampled_addmm", (1, 2)),
    )
    for name in names.split()
}


def product(
    builder: Builder, out: Value, left: Value, right: Value, terms: int, indices: Any, bias: Value | None
) -> Value:
    """A sparse operand's Value is its stored entries."""
    data, weight = (right, left) if left.role < right.role else (left, right)
    cols = max(out.shape[-1], 1) if len(out.shape) > 1 else 1
    depth = max(round(terms / max(out.elements, 1)), 1)
    op = Contract("matmul", 1, out.elements // cols, cols, depth, None, 1 if bias else 0, sparse_terms=terms)
    return builder.emit(op, values_in((data, weight, indices, bias)), out.shape, out.dtype)
