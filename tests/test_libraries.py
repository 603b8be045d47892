"""A quick slice of benchmarks/exactness.py, and library models as users name them. Nothing here uses the network."""

import json
import runpy

import pytest
from folders import ROOT
from msgspec.structs import replace

import energy_profiler as ep
from energy_profiler.ir.inputs import Input

exactness = runpy.run_path(str(ROOT / "benchmarks" / "exactness.py"))
check = exactness["check"]


@pytest.mark.parametrize(
    ("spec", "side", "differences"),
    [
        ("torchvision:mobilenet_v3_small", 224, {}),
        ("torchvision:shufflenet_v2_x0_5", 224, {}),
        ("torchvision:lraspp_mobilenet_v3_large", 224, {}),
        ("torchvision:ssdlite320_mobilenet_v3_large", 320, {}),
        ("torchvision:fasterrcnn_mobilenet_v3_large_320_fpn", 320, {}),
        # Each of its blocks runs a table of 15 × 15 offsets through a 2-512-heads perceptron.
        ("torchvision:swin_v2_t", 256, {"constants alone": -225 * 512 * (12 * 2 + 2 * 3 + 2 * 6 + 6 * 12 + 2 * 24)}),
        ("timm:test_vit", 160, {}),
        ("timm:tresnet_m", 224, {}),  # its first convolution takes 48 channels, made from 3
    ],
)
def test_image_models_at_their_own_size(spec, side, differences):
    pytest.importorskip(spec.partition(":")[0])
    outcome = check(spec)
    assert [given.shape for given in outcome.inputs] == [(1, 3, side, side)]
    assert (outcome.uncounted, outcome.differences, outcome.unexplained) == ([], differences, 0)


def test_the_sweep_fails_on_one_missing_mac(monkeypatch, capsys):
    assert exactness["main"](["zoo:cnnlight"]) == 0
    profile = ep.profile

    def one_short(*args):
        report = profile(*args)
        return replace(report, totals=replace(report.totals, macs=report.totals.macs - 1))

    monkeypatch.setattr(ep, "profile", one_short)
    assert exactness["main"](["zoo:cnnlight"]) == 1
    assert "unexplained -1" in capsys.readouterr().out


ONE_LAYER = {"num_hidden_layers": 1}
CONFIGS = {
    "BertForMaskedLM": {"model_type": "bert", **ONE_LAYER},
    "GPT2LMHeadModel": {"model_type": "gpt2", "n_layer": 1},
    "T5ForConditionalGeneration": {"model_type": "t5", "num_layers": 1},
    "LlamaForCausalLM": {"model_type": "llama", "num_key_value_heads": 8, **ONE_LAYER},
    "WhisperForConditionalGeneration": {"model_type": "whisper", "encoder_layers": 1, "decoder_layers": 1},
    "ViTForImageClassification": {"model_type": "vit", **ONE_LAYER},
    "Wav2Vec2ForCTC": {"model_type": "wav2vec2", **ONE_LAYER},
}


def hugging_face(folder, architecture, **changes):
    pytest.importorskip("transformers")
    config = {**CONFIGS[architecture], "architectures": [architecture], **changes}
    (folder / "config.json").write_text(json.dumps(config))
    return f"hf:{folder}"


TOKENS = Input((1, 16), "int64")
FIRST_TOKEN = Input((1, 1), "int64", "assumed", "decoder_input_ids")


@pytest.mark.parametrize(
    ("architecture", "given", "inputs"),
    [
        ("BertForMaskedLM", "1x16", [TOKENS]),
        ("GPT2LMHeadModel", "1x16", [TOKENS]),
        ("LlamaForCausalLM", "1x16", [TOKENS]),
        ("T5ForConditionalGeneration", "1x16", [TOKENS, FIRST_TOKEN]),
        (
            "WhisperForConditionalGeneration",
            None,
            [Input((1, 80, 3000), "float32", "file", "input_features"), FIRST_TOKEN],
        ),
        ("ViTForImageClassification", None, [Input((1, 3, 224, 224), "float32", "file", "pixel_values")]),
        ("Wav2Vec2ForCTC", "1x4000", [Input((1, 4000), "float32")]),
    ],
)
def test_hugging_face_models(architecture, given, inputs, tmp_path):
    outcome = check(hugging_face(tmp_path, architecture), given)
    assert outcome.inputs == inputs
    assert (outcome.uncounted, outcome.unexplained) == ([], 0)


def test_a_7b_llama(tmp_path):
    report = ep.profile(
        hugging_face(tmp_path, "LlamaForCausalLM", num_hidden_layers=32, num_key_value_heads=32), "1x128"
    )
    width, hidden, words, tokens = 4096, 11008, 32000, 128
    assert report.totals.macs == tokens * width * (32 * (4 * width + 3 * hidden + 2 * tokens) + words)


def test_each_positional_input_gets_its_own_dtype(tmp_path):
    report = ep.profile(hugging_face(tmp_path, "Wav2Vec2ForCTC"), ["1x4000", "1x4000"])
    assert [given.dtype for given in report.inputs] == ["float32", "int64"]  # the sound and its attention mask


@pytest.mark.parametrize(
    ("architecture", "request_"), [("GPT2LMHeadModel", "tokens.*--input 1x128"), ("Wav2Vec2ForCTC", "samples.*--input")]
)
def test_a_sequence_model_asks_for_its_length(architecture, request_, tmp_path):
    with pytest.raises(ep.ProfileError, match=request_):
        ep.profile(hugging_face(tmp_path, architecture))


def test_products_that_the_reference_has_no_formula_for(tmp_path):
    (tmp_path / "net.py").write_text(
        "import torch\nclass Net(torch.nn.Module):\n    def forward(self, x): return (x @ x[0]) @ x[:, 0]\n"
    )
    outcome = check(f"{tmp_path / 'net.py'}:Net", "3x5")
    assert (outcome.differences, outcome.unexplained) == ({"no formula for mv": 15, "no formula for dot": 3}, 0)
