"""A language model under llama.cpp, with times fitted to ``llama-bench``.

Every pass reads its weights once. A prompt does so for hundreds of tokens, so its time is that of its arithmetic,
which differs with each type's kernel. A step does so for one token, so its time is that of the memory.
"""

from collections.abc import Iterable
from operator import mul
from typing import ClassVar, Self

from msgspec import Struct
from msgspec.structs import astuple, replace

from energy_profiler.common.toml_table import PRICE, Table
from energy_profiler.cost.target import Hardware, Load, Spent, Whole
from energy_profiler.cost.traffic import Traffic
from energy_profiler.errors import ProfileError
from energy_profiler.ir.dtypes import DTYPES, DType
from energy_profiler.ir.graph import ACTIVATION, Contract, Graph, Move, Node
from energy_profiler.passes.dtypes import with_terms_kept
from energy_profiler.passes.fuse import Kernel
from energy_profiler.passes.ggml_types import as_quantised
from energy_profiler.report import Layer, Totals

BATCH = 512  # llama.cpp reads a prompt in batches of so many tokens, by default


class Amounts(Struct, frozen=True, gc=False):
    """Of each kind of work, or the time that one of each takes."""

    # A prompt's products with weights, by the kernel that their type gets.
    float_mac: float = 0
    q8_0_mac: float = 0
    q4_0_mac: float = 0
    q5_0_mac: float = 0
    q4_k_mac: float = 0
    q5_k_mac: float = 0
    q6_k_mac: float = 0
    low_bit_mac: float = 0  # under 4 bits
    attention_mac: float = 0
    output_element: float = 0  # of a prompt's products with weights; it pays for the norms and activations too
    memory_byte: float = 0  # of weights in any pass, and of the cache in a step
    step_mac: float = 0  # with quantised weights, which must be unpacked
    step_attention_mac: float = 0
    product: float = 0  # starting one, with the small operators around it


KINDS = Amounts.__struct_fields__


class LlamaCpp(Struct, frozen=True):
    tables: ClassVar[tuple[str, ...]] = ("llama_cpp",)
    covers_device: ClassVar[bool] = True
    dtypes: ClassVar[frozenset[str]] = frozenset(DTYPES)  # weights run as they are

    seconds: Amounts

    @classmethod
    def read(cls, file: Table, assumptions: list[str]) -> Self:
        table = file.table("llama_cpp", ("source", *(f"{kind}_ns" for kind in KINDS)))
        return cls(Amounts(*(table.number(f"{kind}_ns", "ns", PRICE) / 1e9 for kind in KINDS)))

    def notes(self, kernels: list[Kernel]) -> list[str]:
        return [
            f"llama.cpp keeps keys and values in float16, and reads a prompt in batches of {BATCH} tokens.",
            "The time of norms, activations and copies is included in that of the products around them.",
        ]

    def price(self, load: Load, hardware: Hardware) -> Spent:
        each = (amounts(kernel.head, traffic, load.model) for kernel, traffic in load.kernels)
        latency = sum((sum(map(mul, astuple(one), astuple(self.seconds))) for one in each if one), 0.0)
        return Spent(energy_j=hardware.drawn_j(latency), latency_s=latency)


def amounts(node: Node, traffic: Traffic, model: Whole) -> Amounts | None:
    if type(op := node.op) is not Contract:
        return None
    weight, prompt = node.inputs[1].storage, max(model.prompt_tokens, 1)
    is_alone = op.rows == 1 and (op.groups == 1 or weight.role == ACTIVATION)
    # transformers runs Gemma 4's last layers on a prompt's last token only, and llama.cpp on all of them.
    is_skipping = is_alone and not node.is_step and op.cols != model.vocabulary and "decoder." not in node.layer
    tokens, batches = prompt if is_skipping else 1, -(-prompt // BATCH)
    found: dict[str, float]
    if weight.role == ACTIVATION and node.is_step:
        found = {"product": 1, "step_attention_mac": op.terms, "memory_byte": traffic.activations}
    elif weight.role == ACTIVATION:  # a batch meets only its own tokens and those before it
        found = {"product": batches, "attention_mac": op.terms * tokens * min((1 + BATCH / prompt) / 2, 1)}
    elif node.is_step or (is_alone and tokens == 1):  # as for a prompt's logits
        found = {"product": 1, "memory_byte": traffic.weights, "step_mac": 0 if weight.dtype.is_float else op.terms}
    else:
        found = {"product": batches, "memory_byte": traffic.weights * batches}
        found |= {kernel_of(weight.dtype): op.terms * tokens, "output_element": op.groups * op.rows * op.cols * tokens}
    return Amounts(**{kind: amount * node.repeats for kind, amount in found.items()})


def kernel_of(dtype: DType) -> str:
    """A type that llama.cpp lacks, or that nobody timed, gets the kernel of the nearest width."""
    if dtype.is_float and dtype.bits > 8:
        return "float_mac"
    if dtype.bits not in (4, 5, 6):
        return "q8_0_mac" if dtype.bits > 6 else "low_bit_mac"
    has_small_blocks = dtype.endswith(("_0", "_1", "_nl", "fp4"))
    return f"q{dtype.bits}_{'0' if has_small_blocks else 'k'}_mac"


def as_run(graph: Graph, hardware: Hardware, name: str) -> Graph:
    if not graph.tokens:
        raise ProfileError(
            f"{hardware.id} prices a language model's generation, and {name!r} is one forward pass; "
            "add --prompt 512 --generate 128, or choose another target"
        )
    return with_half_cache(as_quantised(graph))


def with_half_cache(graph: Graph) -> Graph:
    """Keys and values are in float16. A recurrent state stays as it is."""
    attended = set(_attended(graph.nodes)) & {value for value in graph.state if len(value.shape) == 4}
    return with_terms_kept(graph).with_dtypes(lambda value: "float16" if value in attended else value.dtype)


def _attended(nodes: Iterable[Node]) -> Iterable[object]:
    """What attention reads, directly or through a copy for each head."""
    for node in nodes:
        if type(node.op) is Contract or (type(node.op) is Move and node.op.kind == "copy"):
            yield from (value.storage for value in node.inputs)


def in_batches(graph: Graph, layers: list[Layer], totals: Totals) -> tuple[list[Layer], Totals]:
    """Beside the cache, only one batch of a long prompt is in RAM at a time."""
    cache, prompt = sum(value.size_bytes for value in graph.state), graph.tokens.prompt if graph.tokens else 0
    if prompt <= BATCH:
        return layers, totals

    def batched(size_bytes: int) -> int:
        return min(size_bytes, cache + (size_bytes - cache) * BATCH // prompt)

    layers = [replace(layer, live_ram_bytes=batched(layer.live_ram_bytes)) for layer in layers]
    return layers, replace(totals, peak_ram_bytes=batched(totals.peak_ram_bytes))
