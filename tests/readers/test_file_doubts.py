"""A file that holds or does more than was counted says so, and a plain one has no doubts."""

import json
from copy import deepcopy

import numpy as np
import onnx
import pytest
import torch
from tflite_files import TFLiteFile
from torch import nn
from torch.export import Dim

import energy_profiler as ep


def codes(report):
    return [doubt.code for doubt in report.doubts]


@pytest.fixture
def of_onnx(tmp_path):
    def run(signature, body, inputs=None, **weights):
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 17]> g {signature} {{ {body} }}')
        stored = (onnx.numpy_helper.from_array(np.ones(shape, "float32"), name) for name, shape in weights.items())
        model.graph.initializer.extend(stored)
        onnx.save(model, tmp_path / "model.onnx")
        return ep.profile(tmp_path / "model.onnx", inputs)

    return run


@pytest.fixture
def of_tflite(tmp_path):
    def run(file, **options):
        (tmp_path / "model.tflite").write_bytes(file.to_bytes(**options))
        return ep.profile(tmp_path / "model.tflite")

    return run


DENSE = "y = MatMul(x, w)"
GRU = "y = GRU <hidden_size = 2> (x, gates, loops)"


@pytest.mark.parametrize(
    ("sizes", "body", "macs"),
    [
        *((f"{name}, 8", DENSE, 32) for name in ("batch", "batch_size", "N", "B", "?", "unk__6", "x_dynamic_axes_1")),
        ("5, batch, 8", DENSE, 5 * 32),
        ("5, batch, 8", GRU, 5 * 6 * (8 + 2)),
        ("?, 5, 8", "t = Transpose <perm = [1, 0, 2]> (x)  y = GRU <hidden_size = 2> (t, gates, loops)", 5 * 6 * 10),
        ("?, 5, 8", "t = Transpose <perm = [0, 2, 1]> (x)  y = MatMul(x, t)", 5 * 5 * 8),
    ],
)
def test_a_batch_is_one(of_onnx, sizes, body, macs):
    report = of_onnx(f"(float[{sizes}] x) => (float y)", body, w=(8, 4), gates=(1, 6, 8), loops=(1, 6, 2))
    assert (report.totals.macs, codes(report)) == (macs, [])


@pytest.mark.parametrize(
    ("sizes", "body"),
    [
        *((f"{name}, 8", DENSE) for name in ("num_points", "T", "frames", "seq_dim")),
        *((f"{name}, 1, 8", GRU) for name in ("seq_len", "?", "batch")),
        ("1, N, 8", DENSE),
        ("?", "y = Relu(x)"),
        ("N, N", "y = Relu(x)"),
        ("N, 8", "h = MatMul(x, w)  y = ReduceMax <axes = [0]> (h)"),
        ("N, 8", "h = MatMul(x, w)  y = ReduceMax(h)"),
        ("?, 8", "t = Transpose(x)  s = MatMul(x, t)  y = MatMul(s, x)"),
        ("?, 1, 8", "t = Transpose <perm = [1, 2, 0]> (x)  y = Conv <pads = [1, 1]> (t, kernel)"),
    ],
)
def test_another_free_axis_is_asked_for(of_onnx, sizes, body):
    with pytest.raises(ep.ProfileError, match=r"not a batch.*--input x="):
        of_onnx(f"(float[{sizes}] x) => (float y)", body, w=(8, 4), gates=(1, 6, 8), loops=(1, 6, 2), kernel=(4, 8, 3))


def test_free_axes_in_tflite(of_tflite):
    def pooled(axis, shape):
        file = TFLiteFile()
        hidden = file.op("FULLY_CONNECTED", [file.input(-1, 8), file.weight(4, 8)], (-1, 4))
        file.op("REDUCE_MAX", [hidden, file.constant([axis])], shape)
        return file

    assert of_tflite(pooled(1, (-1,))).totals.macs == 32
    points = pooled(0, (4,))
    with pytest.raises(ep.ProfileError, match="not a batch"):
        of_tflite(points)
    points.tensors[0]["Shape"] = [100, 8]
    assert of_tflite(points).totals.macs == 100 * 32


@pytest.mark.parametrize(("batch_first", "steps"), [(False, 20), (True, 6)])
def test_a_program_is_counted_at_its_exported_length(tmp_path, batch_first, steps):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first).eval()
    shapes = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)
    torch.export.save(torch.export.export(layer, (torch.zeros(20, 6, 8),), dynamic_shapes=shapes), tmp_path / "m.pt2")
    assert ep.profile(tmp_path / "m.pt2").totals.macs == steps * (4 * 8 * 8 + 2 * 8 * 16 + 2 * steps * 8)


def test_a_size_that_the_data_decides_is_doubted(of_tflite):
    file = TFLiteFile()
    kept = file.op("MyUnique", [file.input(100)], [(-1,), (100,)])[0]
    file.op("TANH", [kept], (-1,))
    assert codes(of_tflite(file)) == ["data-dependent"]


@pytest.mark.parametrize(
    ("inputs", "body", "doubted"),
    [
        ("float[1, 8] x, float[8, 4] w", DENSE, True),
        ("float[batch, 8] x, float[4, 8] v", "w = Transpose(v)  y = MatMul(x, w)", True),
        ("float[1, 8] x, float16[8, 4] v", "w = Cast <to = 1> (v)  y = MatMul(x, w)", True),
        ("float[1, 3, 8] x, float[4, 3, 3] w", "y = Conv(x, w)", True),
        ("int64[1, 5] x, float[100, 8] w", "y = Gather(w, x)", True),
        ("float[1, 5, 8] x, float[1, 8, 5] w", DENSE, False),
        ("float[5, 8] x", "w = Transpose(x)  y = MatMul(x, w)", False),
    ],
)
def test_weights_as_inputs(of_onnx, inputs, body, doubted):
    assert codes(of_onnx(f"({inputs}) => (float y)", body)) == ["weights-as-inputs"] * doubted


@pytest.mark.parametrize("condition", ["c = Constant <value = bool {0}> ()", "c = IsNaN(x)"])
def test_onnx_weights_take_flash_wherever_they_are(of_onnx, condition):
    inner = f"float[8, 4] inner = {{{', '.join(['1'] * 32)}}}"
    body = f"""{condition}  y = If (c) <
        then_branch = a () => (float[1, 4] t) <{inner}> {{ h = MatMul(x, outer)  t = MatMul(h, inner) }},
        else_branch = b () => (float[1, 8] e) {{ e = Relu(x) }}>"""
    totals = of_onnx("(float[1, 8] x) => (float y)", body, outer=(8, 8), unread=(10, 10)).totals
    assert (totals.params, totals.flash_bytes) == (32 + 64 + 100, 4 * (32 + 64 + 100))


@pytest.mark.parametrize(("operator", "doubts"), [("TANH", ["left-out"]), ("MyLoop", [])])
def test_other_tflite_subgraphs(of_tflite, operator, doubts):
    file = TFLiteFile()
    file.op(operator, [file.input(1, 8)], (1, 8))
    report = of_tflite(file, subgraphs=[[file.weight(50, 8)]])
    assert (report.totals.params, report.totals.flash_bytes, codes(report)) == (400, 1600, doubts)


def test_an_accelerator_may_be_given_scratch_memory(of_tflite):
    file = TFLiteFile("int8")
    file.op("ethos-u", [file.weight(500), file.tensor((300,)), file.input(1, 8)], (1, 2))
    report = of_tflite(file)
    assert (report.totals.flash_bytes, [one.op for one in report.uncounted]) == (500, ["custom ethos-u"])


NET, HEAD = nn.Sequential(nn.Linear(8, 8)), nn.Linear(8, 400)


def trained():
    net = deepcopy(NET)
    optimiser = torch.optim.Adam(net.parameters())
    net(torch.ones(1, 8)).sum().backward()
    optimiser.step()
    return {"model": net.state_dict(), "opt": optimiser.state_dict(), "epoch": 3, "losses": torch.ones(50, 2)}


def prefixed(**parts):
    return nn.ModuleDict({name: deepcopy(part) for name, part in parts.items()}).state_dict()


@pytest.mark.parametrize(
    ("checkpoint", "doubted"),
    [
        ({"model": NET, "head": HEAD}, True),
        ({"model": NET, "head": HEAD.state_dict()}, True),
        ({"model": NET, "gallery": torch.ones(400, 8)}, True),
        ({"model": NET, "gallery": torch.ones(400, 8).numpy()}, True),
        ({"model": NET, "rng": torch.ones(624).numpy(), "confusion": torch.ones(8, 8).numpy()}, False),
        ({"model": NET, "experts": [deepcopy(NET) for _ in range(20)]}, True),
        ({"model": NET, "a": {"b": {"c": {"d": {"e": HEAD}}}}}, True),
        ({"model": NET, "ema": HEAD}, True),
        ({f"fold{k}": deepcopy(NET).state_dict() for k in range(3)}, True),
        ({**NET.state_dict(), "head": HEAD.state_dict()}, True),
        (prefixed(body=NET, head=HEAD), True),
        (prefixed(first=NET, second=NET), True),
        (trained(), False),
        ({"model": NET, "ema": deepcopy(NET)}, False),
        ({"model": NET, "state_dict": deepcopy(NET).state_dict()}, False),
        ({"model": NET, "encoder": NET[0]}, False),
        ({"model": NET.state_dict(), "ema": {"shadow_params": list(deepcopy(NET).parameters())}}, False),
        ({"model": NET, "confusion_matrix": torch.ones(8, 8), "mean": torch.ones(1, 3, 1, 1)}, False),
        ({"model": NET, "criterion": HEAD}, False),
        ({"state_dict": prefixed(model=NET, model_ema=NET, loss=HEAD)}, False),
    ],
)
def test_what_a_checkpoint_holds_beside_the_model(checkpoint, doubted, tmp_path):
    (tmp_path / "net.py").write_text("from torch import nn\nnet = nn.Sequential(nn.Linear(8, 8))\n")
    torch.save(checkpoint, tmp_path / "saved.pt")
    report = ep.profile(tmp_path / "saved.pt", (1, 8), arch=f"{tmp_path / 'net.py'}:net")
    assert (report.totals.macs, codes(report)) == (64, ["left-out"] * doubted)


@pytest.mark.parametrize(
    ("file", "extra", "doubted"),
    [
        ("training_args.bin", {}, False),
        ("optimizer.pt", {}, False),
        ("checkpoint-500/model.safetensors", {}, False),
        ("adapter_model.safetensors", {}, True),
        ("2_Dense/pytorch_model.bin", {}, True),
        ("README.md", {"head.weight": torch.ones(400, 8)}, True),
    ],
)
def test_what_a_folder_holds_beside_the_model(file, extra, doubted, tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 500, "n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": 8, "use_cache": False}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))  # its head is tied
    config = {**sizes, "model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    torch.save(model.state_dict() | extra, tmp_path / "pytorch_model.bin")
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).touch()
    assert codes(ep.profile(tmp_path, "1x4:int64")) == ["left-out"] * doubted
