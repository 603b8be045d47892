"""GPTQ, AWQ and bitsandbytes models: the float architecture, with each quantised weight as the checkpoint holds it."""

from collections.abc import Iterator
from math import prod
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from torch import nn

from energy_profiler.capture.packed import Storage, store_as
from energy_profiler.errors import ProfileError
from energy_profiler.ir.doubts import Code, Doubt
from energy_profiler.ir.dtypes import DTYPES
from energy_profiler.readers.saved.stored import Weights

_METHODS = ("gptq", "awq", "bitsandbytes")
_BLOCK, _BLOCK_OF_SCALES = 64, 256  # bitsandbytes' weights for each scale, and scales for each scale of scales
_BESIDE: tuple[str, ...] = ("scales", "qzeros", "g_idx", "SCB")
_BESIDE += tuple(f"weight.{nested}{name}" for nested in ("", "nested_") for name in ("absmax", "quant_map"))


class _Scheme(Struct):
    quant_method: str = "bitsandbytes"  # its early configs do not say
    bits: Literal[2, 3, 4, 8] = 4
    group_size: Annotated[int, Meta(ge=-1)] = 128  # -1 is a whole row
    lm_head: bool = False
    dynamic: dict[str, Any] | None = None
    modules_to_not_convert: list[str] | None = None
    modules_in_block_to_quantize: list[list[str]] | None = None
    load_in_4bit: bool = False
    load_in_8bit: bool = False
    bnb_4bit_use_double_quant: bool = False
    llm_int8_skip_modules: list[str] | None = None


def quantise(module: nn.Module, settings: Any, weights: Weights) -> tuple[Doubt, ...]:
    """Headers say how a layer is held, or else the config. Those layers' tensors are taken out of ``weights``."""
    scheme = _scheme(settings)
    stored, is_told = {}, False
    for name, (*experts, outputs, inputs), is_head in _matrices(module, scheme):
        layer, shape = name.removesuffix(".weight"), (prod(experts) * outputs, inputs)
        if storage := _from_headers(layer, prod(shape), weights):
            stored[name], is_told = storage, True
        elif name not in weights and _is_chosen(layer, is_head, scheme):
            stored[name] = _from_config(*shape, scheme)
            for key in [key for key in weights if key.startswith(f"{layer.rpartition('.')[0]}.")] if experts else ():
                del weights[key]  # the checkpoint has each expert apart
    store_as(module, stored)
    if scheme.dynamic and not is_told:
        text = "its config gives some layers other widths under 'dynamic', which is not read; download its weights"
        return (Doubt(Code.UNKNOWN_WIDTH, text),)
    return ()


def _scheme(settings: Any) -> _Scheme:
    method = settings.get("quant_method", "bitsandbytes") if isinstance(settings, dict) else None
    if method not in _METHODS:
        raise ProfileError(
            f"its quant_method {str(method)[:40]!r} is not one of {', '.join(_METHODS)} "
            "(remove 'quantization_config' to count the float model)"
        )
    try:
        scheme = msgspec.convert(settings, _Scheme)
    except msgspec.ValidationError as error:
        raise ProfileError(f"its 'quantization_config' is not valid ({error})") from None
    if method == "bitsandbytes" and not (scheme.load_in_4bit or scheme.load_in_8bit):
        raise ProfileError("its 'quantization_config' sets neither load_in_4bit nor load_in_8bit")
    return scheme


def _matrices(module: Any, scheme: _Scheme) -> Iterator[tuple[str, tuple[int, ...], bool]]:
    """Each with its shape, inputs last, and whether it makes the logits. bitsandbytes leaves stacked experts alone."""
    for name, parameter in module.named_parameters():
        layer, shape = module.get_submodule(name.rpartition(".")[0]), tuple(parameter.shape)
        if len(shape) == 2 and (isinstance(layer, nn.Linear) or type(layer).__name__ == "Conv1D"):
            yield name, shape if isinstance(layer, nn.Linear) else shape[::-1], layer is module.get_output_embeddings()
        elif len(shape) == 3 and ".experts." in name and scheme.quant_method != "bitsandbytes":
            yield name, shape, False


def _is_chosen(layer: str, is_head: bool, scheme: _Scheme) -> bool:
    skipped = scheme.modules_to_not_convert or scheme.llm_int8_skip_modules or ()
    if any(f".{name}." in f".{layer}." for name in skipped):
        return False
    if scheme.quant_method == "bitsandbytes":  # a list of its own replaces the default, which is the head
        return bool(skipped) or not is_head
    if is_head:
        return scheme.lm_head
    if listed := tuple(name for group in scheme.modules_in_block_to_quantize or () for name in group):
        return layer.endswith(listed)
    return any(map(str.isdigit, layer.split(".")))  # only what is in the blocks


def _from_config(outputs: int, inputs: int, scheme: _Scheme) -> Storage:
    if scheme.quant_method != "bitsandbytes":
        groups = outputs * (-(-inputs // scheme.group_size) if scheme.group_size > 0 else 1)
        order = [(inputs, "int32")] * (scheme.quant_method == "gptq")  # each input's group
        return Storage(f"int{scheme.bits}", ((groups, "float16"), (groups, f"int{scheme.bits}"), *order))
    if not scheme.load_in_4bit:
        return Storage("int8", ((outputs, "float32"),))
    blocks, levels = -(-outputs * inputs // _BLOCK), (16, "float32")
    if not scheme.bnb_4bit_use_double_quant:
        return Storage("int4", ((blocks, "float32"), levels))
    return Storage("int4", ((blocks, "int8"), levels, (-(-blocks // _BLOCK_OF_SCALES), "float32"), (256, "float32")))


def _from_headers(layer: str, elements: int, weights: Weights) -> Storage | None:
    beside = [key for name in _BESIDE if (key := f"{layer}.{name}") in weights]
    codes = next((key for name in ("qweight", "weight") if (key := f"{layer}.{name}") in weights), None)
    if not (beside and codes):
        return None
    (count, dtype), *scales = (_taken(key, weights) for key in (codes, *beside))
    bits = round(count * DTYPES[dtype].bits / max(elements, 1))
    if bits not in range(2, 9) or abs(count * DTYPES[dtype].bits - bits * elements) >= 32:
        raise ProfileError(f"the size of {codes[:200]!r} is not that of the config's layer")
    for name in ("weight_format", "weight.quant_state.bitsandbytes__nf4", "weight.quant_state.bitsandbytes__fp4"):
        weights.pop(f"{layer}.{name}", None)  # settings
    return Storage(f"int{bits}", tuple(scales))


def _taken(key: str, weights: Weights) -> tuple[int, str]:
    stored = weights.pop(key)
    dtype = stored.dtype.removeprefix("u")
    return prod(stored.shape), dtype if dtype in DTYPES else "float8"
