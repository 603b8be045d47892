"""ONNX's quantised operators, as the ordinary ones at another dtype."""

from collections.abc import Callable

from msgspec.structs import replace

from energy_profiler.ir.builder import derived, tensor
from energy_profiler.ir.graph import ACTIVATION, LITERAL, Value, View
from energy_profiler.lowering import table
from energy_profiler.lowering.elementwise import elementwise
from energy_profiler.readers.onnx import layout, pointwise, products, windows
from energy_profiler.readers.onnx.call import Call, Rule
from energy_profiler.readers.onnx.tensors import DTYPES


def _quantise(call: Call) -> Value:
    source, zero = call[0], call.optional(2)
    dtype = zero.dtype if zero else DTYPES.get(call.get("output_dtype"), "int8")
    if source.role < ACTIVATION:
        stored = derived(source.shape, dtype, "quantise", [source])
        call.builder.note_same(stored, call.builder.view(source, source.shape, View("quantise"), dtype))
        return stored
    return call.builder.view(source, source.shape, View("quantise"), dtype)


def _dequantise(call: Call) -> Value:
    return call.builder.view(call[0], call[0].shape, View("dequantise"), call[1].dtype)


def _narrowed(call: Call) -> Value:
    """Dynamic quantisation is a copy, since the float tensor's range is known only once all of it is computed."""
    return elementwise(call.builder, "cast", call[0].shape, "int8", call[0])


def _quantise_dynamically(call: Call) -> list[Value]:
    return [_narrowed(call), tensor((), "float32", LITERAL), tensor((), "int8", LITERAL)]


def _accumulating(product: Callable[[Call, str], Value]) -> Rule:
    def rule(call: Call) -> Value:
        result = product(call, "int32")
        call.accumulators.add(result)
        return result

    return rule


def _dynamic_matmul(call: Call) -> Value:
    return products.matmul(replace(call, inputs=[_narrowed(call), *call.inputs[1:]]), call[0].dtype)


def _concat(call: Call) -> Value:
    return layout.concat(replace(call, inputs=call.inputs[2::3]))


def _on(positions: tuple[int, ...], plain: Rule) -> Rule:
    """Leave out the scales and zero points between the inputs that hold data."""
    return lambda call: plain(replace(call, inputs=list(map(call.optional, positions))))


RULES: dict[str, Rule] = table(
    ("QuantizeLinear com.microsoft::QuantizeLinear", _quantise),
    ("DequantizeLinear com.microsoft::DequantizeLinear", _dequantise),
    ("DynamicQuantizeLinear", _quantise_dynamically),
    ("com.microsoft::QLinearConcat", _concat),
    ("QLinearConv", _on((0, 3, 8), products.convolution)),
    ("QLinearMatMul", _on((0, 3), products.matmul)),
    ("ConvInteger", _on((0, 1), _accumulating(products.convolution))),
    ("MatMulInteger", _on((0, 1), _accumulating(products.matmul))),
    ("com.microsoft::QGemm", _on((0, 3, 6), products.matmul)),
    ("com.microsoft::DynamicQuantizeMatMul", _on((0, 1, 4), _dynamic_matmul)),
    ("com.microsoft::MatMulIntegerToFloat", _on((0, 1, 6), lambda call: products.matmul(call, "float32"))),
    ("com.microsoft::QLinearAdd", _on((0, 3), pointwise.named("add"))),
    ("com.microsoft::QLinearMul", _on((0, 3), pointwise.named("mul"))),
    ("com.microsoft::QLinearSigmoid", _on((0,), pointwise.named("sigmoid"))),
    ("com.microsoft::QLinearLeakyRelu", _on((0,), pointwise.named("leaky_relu"))),
    ("com.microsoft::QLinearSoftmax", _on((0,), windows.softmax(log=False))),
    ("com.microsoft::QLinearAveragePool", _on((0,), windows.pool("mean"))),
    ("com.microsoft::QLinearGlobalAveragePool", _on((0,), windows.global_pool("mean"))),
)
