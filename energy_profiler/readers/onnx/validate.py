"""Ask the onnx library whether an operator is sound. It is slow to import, so this is for after a failure."""

from collections.abc import Mapping
from typing import Any

from energy_profiler.ir.graph import Value
from energy_profiler.lowering.constants import Numbers
from energy_profiler.readers.onnx.program import Step
from energy_profiler.readers.onnx.tensors import DTYPES

_CODES = {dtype: code for code, dtype in reversed(DTYPES.items())} | {"int8": 3, "int16": 5}


def is_malformed(
    step: Step, attributes: Mapping[str, Any], opset: int, inputs: Mapping[str, Value], known: Mapping[Value, Numbers]
) -> bool:
    """``attributes`` has the values of those that a function's caller supplies."""
    import onnx
    from onnx import helper

    if not all(isinstance(name, str) for name in (*step.proto.input, *step.proto.output, *step.attributes)):
        return True  # bytes that are not UTF-8
    if step.bodies:  # a subgraph's operators are checked as they fail
        return step.op == "If" and not (len(step.bodies) == 2 and {"then_branch", "else_branch"} <= attributes.keys())
    if not onnx.defs.has(step.op):
        return False
    node: Any = onnx.NodeProto.FromString(step.proto.SerializeToString())
    for one in [one for one in node.attribute if one.ref_attr_name]:
        node.attribute.remove(one)
        if isinstance(value := attributes.get(one.name), int | float | str | list):
            node.attribute.append(helper.make_attribute(one.name, value, attr_type=one.type))
    types = {name: helper.make_tensor_type_proto(_CODES[value.dtype], value.shape) for name, value in inputs.items()}
    numbers = {
        name: helper.make_tensor(name, _CODES[value.dtype], value.shape, known[value])
        for name, value in inputs.items()
        if value.dtype == "int64" and len(known.get(value, ())) == value.elements and value in known
    }
    try:
        schema = onnx.defs.get_schema(step.op, min(opset, onnx.defs.onnx_opset_version()))
        onnx.shape_inference.infer_node_outputs(schema, node, types, numbers)
    except Exception:  # its checks are C++, and raise what that code does
        return True
    return False
