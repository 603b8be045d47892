"""ONNX's convolutions, matrix products, attention and recurrent layers."""

from collections.abc import Callable
from operator import mul, sub

from energy_profiler.ir.builder import SELECT
from energy_profiler.ir.graph import ACTIVATION, BLANK, Move, Shape, Value
from energy_profiler.lowering import contractions, table
from energy_profiler.lowering.constants import Unresolved
from energy_profiler.lowering.elementwise import apply
from energy_profiler.lowering.shapes import Window, checked_broadcast, require
from energy_profiler.readers.onnx import pointwise
from energy_profiler.readers.onnx.call import Call, Rule
from energy_profiler.readers.onnx.windows import pads_to_same, per_axis, slide, stated_window


def convolution(call: Call, dtype: str | None = None, transposed: bool = False) -> Value:
    data, weight, groups = call[0], call[1], int(call.get("group", 1))
    reads, writes = weight.shape[1] * groups, weight.shape[0]
    if transposed:
        reads, writes = writes, reads
    window, sizes = (_slide_transposed if transposed else slide)(call, weight.shape[2:])
    require(data.shape[1] == reads and groups > 0 and weight.shape[0] % groups == 0)
    shape, bias = (data.shape[0], writes, *sizes), call.optional(2)
    return contractions.convolution(
        call.builder, data, weight, bias, shape, dtype or data.dtype, window, groups, 1, transposed
    )


def _slide_transposed(call: Call, kernel: Shape) -> tuple[Window, Shape]:
    window, sizes = stated_window(call, kernel), call[0].shape[2:]
    extra = per_axis(call, "output_padding", len(kernel), 0)
    wanted = list(map(int, call.get("output_shape", [])))[-len(kernel) :]
    if wanted or pads_to_same(call):
        outputs = map(sub, wanted or map(mul, sizes, window.stride), extra)
        window = window.cropped(sizes, list(outputs), odd_first=call.get("auto_pad") != "SAME_UPPER")
    window = window.with_output_padding(extra)
    return window, window.transposed_output(sizes)


def matmul(call: Call, dtype: str | None = None) -> Value:
    """MatMul or Gemm, whose alpha and beta fold into a stored weight or bias."""
    left, right, bias = call[0], call[1], call.optional(2)
    if call.get("transBatchA") or call.get("transBatchB"):
        raise Unresolved
    left = contractions.transpose(call.builder, left) if call.get("transA") else left
    right = contractions.transpose(call.builder, right) if call.get("transB") else right
    require(left.shape[-1] == right.shape[-2:][0])
    checked_broadcast(left.shape[:-2], right.shape[:-2])
    result = contractions.matmul(call.builder, left, right, bias, dtype)
    if call.get("alpha", 1) != 1 and left.role == right.role == ACTIVATION:
        return apply(call.builder, "mul", result, call.get("alpha"))
    return result


def _then_activation(first: Callable[[Call], Value]) -> Rule:
    def rule(call: Call) -> Value:
        result = first(call)
        if residual := call.optional(3):
            result = pointwise.function(call, "add", result, residual)
        kinds = {"Clip": "clamp", "LeakyRelu": "leaky_relu"}
        name = call.get("activation")
        return apply(call.builder, kinds.get(name, name.lower()), result) if name else result

    return rule


def _heads(call: Call, value: Value, heads: int) -> Value:
    """``value`` viewed as batch × heads × positions × width."""
    if len(value.shape) == 4:
        return value
    batch, positions, width = value.shape
    require(width % heads == 0)
    return call.builder.permute(call.builder.view(value, (batch, positions, heads, width // heads)), (0, 2, 1, 3))


def _attend(call: Call, operands: list[Value], heads: int, key_heads: int, mask: Value | None, causal: bool) -> Value:
    query, key, value = map(_heads, [call] * 3, operands, (heads, key_heads, key_heads))
    require(query.shape[-1] == key.shape[-1] and key.shape[-2] == value.shape[-2])
    result = contractions.attention(call.builder, query, key, value, mask, causal)
    if len(operands[0].shape) == 4:
        return result
    return call.builder.view(result, (*operands[0].shape[:2], result.shape[1] * result.shape[3]))


def _attention(call: Call) -> list[Value]:
    query, key, value = call[0], call[1], call[2]
    heads, key_heads = call.get("q_num_heads"), call.get("kv_num_heads")
    key, value = (_heads(call, one, key_heads) for one in (key, value))
    if call.optional(4):
        key, value = (
            call.builder.emit(
                Move("concat"), (past, new), (*new.shape[:2], past.shape[2] + new.shape[2], new.shape[3]), new.dtype
            )
            for past, new in ((call[4], key), (call[5], value))
        )
    return [_attend(call, [query, key, value], heads, key_heads, call.optional(3), call.get("is_causal")), key, value]


def _self_attention(call: Call) -> Value:
    """One projection gives the queries, keys and values."""
    data, weight, heads = call[0], call[1], call.get("num_heads")
    if call.optional(4) or call.get("do_rotary"):
        raise Unresolved
    require(data.shape[-1] == weight.shape[0])
    projected = contractions.matmul(call.builder, data, weight, call.optional(2))
    widths = call.get("qkv_hidden_sizes") or [weight.shape[1] // 3] * 3
    parts = [call.builder.view(projected, (*data.shape[:2], width), SELECT) for width in widths]
    return _attend(call, parts, heads, heads, call.optional(3) or call.optional(5), call.get("unidirectional"))


def _recurrent(cell: str) -> Rule:
    def rule(call: Call) -> list[Value]:
        builder, data, weights, loops = call.builder, call[0], call[1], call[2]
        directions, _, hidden = loops.shape
        require(data.shape[-1] == weights.shape[-1] and directions in (1, 2) and hidden)
        kind = "rnn_relu" if cell == "rnn_tanh" and "Relu" in call.get("activations", ()) else cell
        states = [state for state in map(call.optional, (5, 6)) if state and state.role != BLANK]

        def part(value: Value) -> Value:
            return builder.view(value, value.shape[1:], SELECT)

        biases, shape = [part(call[3])] if call.optional(3) else [], (*data.shape[:2], hidden)
        steps = data.shape[1 if call.get("layout") else 0]
        ways = tuple(
            contractions.recurrent(
                builder, kind, data, [part(weights), part(loops)], biases, states, shape, data.dtype, steps
            )
            for _ in range(directions)
        )
        first, second = data.shape[:2]
        batch_first = call.get("layout")
        every = (first, second, directions, hidden) if batch_first else (first, directions, second, hidden)
        result = builder.emit(Move("concat"), ways, every, data.dtype) if ways[1:] else builder.view(ways[0], every)
        last = (first, directions, hidden) if batch_first else (directions, second, hidden)
        return [result, *(builder.view(result, last, SELECT) for _ in range(call.results - 1))]

    return rule


RULES: dict[str, Rule] = table(
    ("Conv", convolution),
    ("ConvTranspose", lambda call: convolution(call, transposed=True)),
    ("MatMul Gemm com.microsoft::FusedMatMul", matmul),
    ("com.microsoft::FusedConv", _then_activation(convolution)),
    ("com.microsoft::FusedGemm", _then_activation(matmul)),
    ("Einsum", lambda call: contractions.einsum(call.builder, call.get("equation"), call.values)),
    ("Attention", _attention),
    ("com.microsoft::Attention", _self_attention),
    ("LSTM", _recurrent("lstm")),
    ("GRU", _recurrent("gru")),
    ("RNN", _recurrent("rnn_tanh")),
)
