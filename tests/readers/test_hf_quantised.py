import json

import pytest
import torch

import energy_profiler as ep
from energy_profiler.errors import ProfileError

transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

SIZES = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 2}
CONFIG = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 50, "dtype": "float16", **SIZES}


def grouped(scheme):
    """The tensors of AutoGPTQ's and AutoAWQ's linear layers."""

    def pack(weight):
        outputs, inputs = weight.shape
        bits, groups = scheme["bits"], inputs // scheme["group_size"] if scheme["group_size"] > 0 else 1
        parts = {"qzeros": (groups, outputs * bits // 32), "qweight": (inputs, outputs * bits // 32)}
        if scheme["quant_method"] == "gptq":
            parts |= {"qweight": (inputs * bits // 32, outputs), "g_idx": (inputs,)}
        parts = {name: torch.zeros(shape, dtype=torch.int32) for name, shape in parts.items()}
        return parts | {"scales": torch.ones(groups, outputs, dtype=torch.float16)}

    return pack


def by_bitsandbytes(scheme):
    functional = pytest.importorskip("bitsandbytes.functional")

    def pack(weight):
        if scheme.get("load_in_8bit"):
            return {"weight": weight.to(torch.int8), "SCB": torch.ones(len(weight))}
        nested = scheme.get("bnb_4bit_use_double_quant", False)
        codes, state = functional.quantize_4bit(weight, quant_type="nf4", compress_statistics=nested)
        return {"weight": codes} | {f"weight.{key}": part.clone() for key, part in state.as_dict(packed=True).items()}

    return pack


def write(folder, scheme, pack, skipped="lm_head"):
    tensors = {}
    for name, weight in transformers.LlamaForCausalLM(transformers.LlamaConfig(**CONFIG)).half().state_dict().items():
        parts = pack(weight) if "_proj" in name and skipped not in name else {"weight": weight}
        tensors |= {f"{name.removesuffix('.weight')}.{key}": part for key, part in parts.items()}
    safetensors.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG | {"quantization_config": scheme}))
    return sum(part.nbytes for name, part in tensors.items() if "quant_state" not in name)


@pytest.mark.parametrize(
    "scheme",
    [
        {"quant_method": "gptq", "bits": 4, "group_size": 32},
        {"quant_method": "gptq", "bits": 3, "group_size": -1},
        {"quant_method": "gptq", "bits": 8, "group_size": 128},
        {"quant_method": "awq", "bits": 4, "group_size": 64, "modules_to_not_convert": ["down_proj"]},
        {"quant_method": "bitsandbytes", "load_in_4bit": True},
        {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_use_double_quant": True},
        {"load_in_8bit": True},
    ],
    ids=str,
)
def test_headers_and_the_config_alone_both_give_the_checkpoints_bytes(tmp_path, scheme):
    pack = (grouped if "bits" in scheme else by_bitsandbytes)(scheme)
    size = write(tmp_path, scheme, pack, *scheme.get("modules_to_not_convert", ()))
    with_weights = ep.profile(tmp_path, prompt=1)
    (tmp_path / "model.safetensors").unlink()
    matrices = 2 * (4 * 128 * 128 + 3 * 128 * 256) + 50 * 128
    for report in (with_weights, ep.profile(tmp_path, prompt=1)):
        assert size <= report.totals.flash_bytes <= size + 2 * 2 * 64  # and one position's sines and cosines
        assert report.totals.params == matrices + 50 * 128 + 5 * 128
        assert report.totals.macs == matrices + 2 * 2 * 128
        assert not report.doubts


def test_headers_outrank_the_config_and_must_fit_it(tmp_path):
    scheme = {"quant_method": "gptq", "bits": 4, "group_size": 32}
    size = write(tmp_path, scheme, grouped(scheme | {"bits": 8}), skipped="v_proj")
    assert ep.profile(tmp_path, prompt=1).totals.flash_bytes == pytest.approx(size, abs=256)
    (tmp_path / "config.json").write_text(
        json.dumps(CONFIG | {"quantization_config": scheme, "intermediate_size": 200})
    )
    with pytest.raises(ProfileError, match="is not that of the config's layer"):
        ep.profile(tmp_path, prompt=1)
