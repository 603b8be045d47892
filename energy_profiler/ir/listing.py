"""A Graph as text, one node a line.

fc: %3 float32[1,10] = matmul(%0, parameter %1 float32[10,64], parameter %2 float32[10]) groups=1 rows=1 ...
"""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import fields

if TYPE_CHECKING:
    from energy_profiler.ir.graph import Graph, Value

_ROLES = ("blank ", "literal ", "buffer ", "parameter ", "")
_fields = cache(fields)


def listing(graph: "Graph") -> str:
    """Memory is numbered as it appears, with its type the first time. A view shows its own shape after the number."""
    numbers: dict[Value, int] = {}

    def named(value: "Value") -> str:
        storage = value.storage
        kind = "" if storage in numbers else f" {storage.dtype}{_shape(storage)}"
        name = f"{_ROLES[storage.role]}%{numbers.setdefault(storage, len(numbers))}{kind}"
        return f"{name} as {_shape(value)}" if value.base else name

    def listed(values: Iterable["Value"]) -> str:
        return ", ".join(map(named, values))

    lines = [f"inputs {listed(graph.inputs)}", *([f"state {listed(graph.state)}"] if graph.state else [])]
    for node in graph.nodes:
        call = f"{'unknown ' * (type(node.op).__name__ == 'Unknown')}{node.op.kind}({listed(node.inputs)})"
        result = f"{listed(node.outputs)} = " if node.outputs else ""
        settings = [*_settings(node.op), *_settings(node, "op", "inputs", "outputs", "layer")]
        lines.append(" ".join([f"{node.layer}: {result}{call}", *settings]))
    lines.append(f"outputs {listed(graph.outputs)}")
    return "\n".join(" ".join(line.split()) for line in lines)  # a name may hold a line break


def _shape(value: "Value") -> str:
    return f"[{','.join(map(str, value.shape))}]"


def _settings(struct: Struct, *shown: str) -> Iterator[str]:
    for field in _fields(type(struct)):
        value = getattr(struct, field.name)
        if isinstance(value, Struct) and field.name not in shown:
            yield from _settings(value)
        elif field.name not in ("kind", *shown) and value != field.default:
            yield f"{field.name}={value}".replace(" ", "")
