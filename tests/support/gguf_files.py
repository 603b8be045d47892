"""GGUF files with the tensors that llama.cpp's converter writes for an architecture, and holes for weights."""

from math import prod

import gguf
import numpy as np

TYPES = gguf.GGMLQuantizationType


def decoder_tensors(width=256, ffn=512, blocks=2, heads=4, kv_heads=2, head=64, vocab=96, experts=0, tied=True):
    """By name, each with its shape in PyTorch's order."""
    tensors = {"token_embd.weight": (vocab, width), "output_norm.weight": (width,)}
    tensors |= {} if tied else {"output.weight": (vocab, width)}
    stack, suffix = ((experts,), "_exps") if experts else ((), "")
    block = {"attn_norm": (width,), "ffn_norm": (width,), "attn_output": (width, heads * head)}
    block |= {"attn_q": (heads * head, width), "attn_k": (kv_heads * head, width), "attn_v": (kv_heads * head, width)}
    block |= {f"ffn_{name}{suffix}": (*stack, ffn, width) for name in ("gate", "up")}
    block |= {f"ffn_down{suffix}": (*stack, width, ffn)} | ({"ffn_gate_inp": (experts, width)} if experts else {})
    return tensors | {f"blk.{at}.{name}.weight": shape for at in range(blocks) for name, shape in block.items()}


def decoder_settings(width=256, ffn=512, blocks=2, heads=4, kv_heads=2, head=64, experts=0, **_):
    settings = {"context_length": 8192, "embedding_length": width, "feed_forward_length": ffn, "block_count": blocks}
    settings |= {"attention.head_count": heads, "attention.head_count_kv": kv_heads, "attention.key_length": head}
    settings |= {"attention.value_length": head, "attention.layer_norm_rms_epsilon": 1e-5}
    return settings | ({"expert_count": experts, "expert_used_count": 2} if experts else {})


def usual_type(name, shape):
    """As in a Q4_K_M file, the types differ."""
    if len(shape) == 1 or "gate_inp" in name:
        return TYPES.F32
    return TYPES.Q6_K if "down" in name or "embd" in name else TYPES.Q4_K


def write_gguf(path, architecture="llama", tensors=None, settings=None, type_of=usual_type, prepare=None, **options):
    """Returns the bytes of its tensors."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in (settings or decoder_settings()).items():
        add = {int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}[type(value)]
        add(f"{architecture}.{key}", value)
    if prepare:
        prepare(writer)
    total = 0
    for name, shape in (decoder_tensors() if tensors is None else tensors).items():
        in_bytes = gguf.quant_shape_to_byte_shape(shape, kind := type_of(name, shape))
        writer.add_tensor_info(name, in_bytes, np.dtype("uint8"), prod(in_bytes), kind)
        total += prod(in_bytes)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for file, held in zip(writer.fout, writer.tensors, strict=True):
        sizes = [file.tell(), *(info.nbytes for info in held.values())]
        file.truncate(sum(writer.ggml_pad(size, writer.data_alignment) for size in sizes))
    writer.close()
    return total
