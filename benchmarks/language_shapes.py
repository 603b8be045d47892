"""The language models that were timed under llama.cpp, by their shapes.

The shapes of OLMo and Granite are from their configs on the hub. The others are the published ones as a model recalled
them, and llama_cpp.py checks them against each row's bytes where the source gives those.
"""


def _shape(model_type, width, layers, ffn, heads, kv_heads, head, vocab, tied=True, **more):
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "intermediate_size": ffn, "vocab_size": vocab}
    sizes |= {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "head_dim": head}
    return {"model_type": model_type, "tie_word_embeddings": tied, "max_position_embeddings": 4096, **sizes, **more}


def _hybrid(layers, attending, other="conv"):
    return {"layer_types": ["full_attention" if at in attending else other for at in range(layers)]}


_LFM2 = _hybrid(16, (2, 5, 8, 10, 12, 14)) | {"block_auto_adjust_ff_dim": False}
_E2B = _hybrid(35, range(4, 35, 5), "sliding_attention") | {"num_kv_shared_layers": 20, "use_double_wide_mlp": True}
_LFM2_MOE = _hybrid(24, (2, 6, 10, 14, 18, 21))

# By a pattern for the row's name. A family is all that one maker built on one design, and is left out together.
SHAPES = {
    "gemma-3-270m": ("gemma", _shape("gemma3_text", 640, 18, 2048, 4, 1, 256, 262144, sliding_window=512)),
    "gemma-3-1b": ("gemma", _shape("gemma3_text", 1152, 26, 6912, 4, 1, 256, 262144, sliding_window=512)),
    "gemma-4-E2B": ("gemma", _shape("gemma4_text", 1536, 35, 6144, 8, 1, 256, 262144, **_E2B)),
    "gemma-4-E4B": ("gemma", _shape("gemma4_text", 2560, 42, 10240, 8, 2, 256, 262144, num_kv_shared_layers=18)),
    "Llama-3.2-1B": ("llama", _shape("llama", 2048, 16, 8192, 32, 8, 64, 128256)),
    "Llama-3.2-3B": ("llama", _shape("llama", 3072, 28, 8192, 24, 8, 128, 128256)),
    "Llama-3.1-8B": ("llama", _shape("llama", 4096, 32, 14336, 32, 8, 128, 128256, False)),
    "OLMo-2-0425-1B": ("olmo", _shape("olmo2", 2048, 16, 8192, 16, 16, 128, 100352, False)),
    "Ministral-?3.3B": ("mistral", _shape("mistral", 3072, 26, 9216, 32, 8, 128, 131072)),
    "Ministral-3-8B": ("mistral", _shape("mistral", 4096, 34, 14336, 32, 8, 128, 131072, False)),
    "Ministral-3-14B": ("mistral", _shape("mistral", 5120, 40, 16384, 32, 8, 128, 131072, False)),
    "Magistral-Small": ("mistral", _shape("mistral", 5120, 40, 32768, 32, 8, 128, 131072, False)),
    "Phi-4-mini": ("phi", _shape("phi3", 3072, 32, 8192, 24, 8, 128, 200064)),
    "Phi-4-reasoning": ("phi", _shape("phi3", 5120, 40, 17920, 40, 10, 128, 100352, False)),
    "Qwen2.5-0.5B": ("qwen", _shape("qwen2", 896, 24, 4864, 14, 2, 64, 151936)),
    "Qwen3-0.6B": ("qwen", _shape("qwen3", 1024, 28, 3072, 16, 8, 128, 151936)),
    "Qwen3.5 9B": ("qwen", _shape("qwen3_5_text", 4096, 32, 12288, 16, 4, 256, 248320, False)),
    "Granite4.0 350M": ("granite", _shape("granite", 1024, 28, 2048, 16, 4, 64, 100352)),
    "LFM2.5-350M": ("lfm", _shape("lfm2", 1024, 16, 4608, 16, 8, 64, 65536, **_LFM2)),
    "LFM2.5-1.2B": ("lfm", _shape("lfm2", 2048, 16, 8192, 32, 8, 64, 65536, **_LFM2)),
    "LFM2-8B-A1B": ("lfm", _shape("lfm2_moe", 2048, 24, 7168, 32, 8, 64, 65536, **_LFM2_MOE)),
}
