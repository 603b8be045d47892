"""Saved modules come back computing the same thing; other files are named for what they are."""

import inspect
import pickle
import subprocess
import sys
import zipfile

import numpy
import pytest
import torch
import torchscript  # noqa: F401
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import prune

from energy_profiler.errors import ProfileError
from energy_profiler.readers import open_model
from energy_profiler.readers.saved import vetted
from energy_profiler.zoo import addlight

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
LEGACY = {"_use_new_zipfile_serialization": False}


def cnn():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2))


def pruned_twice():
    layer = prune.l1_unstructured(nn.Linear(8, 4), "weight", 0.3)
    return prune.ln_structured(layer, "weight", 1, n=2, dim=0)


def reopened(model, tmp_path, **options):
    torch.save(model, tmp_path / "model.bin", **options)
    return open_model(tmp_path / "model.bin").module


def refusal(path):
    with pytest.raises(ProfileError) as caught:
        open_model(path)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("options", [{}, LEGACY, {"pickle_protocol": 5}, {**LEGACY, "pickle_protocol": 4}])
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (cnn, (1, 3, 8, 8)),
        (lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2), (1, 5, 8)),
        (lambda: nn.TransformerEncoderLayer(8, 2, 16, activation="gelu"), (5, 1, 8)),
        (lambda: nn.TransformerEncoderLayer(8, 2, 16, activation=torch.tanh), (5, 1, 8)),
        (lambda: nn.LSTM(8, 4, 2, bidirectional=True), (5, 1, 8)),
        (lambda: nn.utils.weight_norm(nn.Linear(8, 4)), (1, 8)),
        (lambda: nn.utils.spectral_norm(nn.Linear(8, 4)), (1, 8)),
        (lambda: nn.Sequential(nn.Unflatten(1, torch.Size([2, 4])), nn.Conv1d(2, numpy.int64(3), 1)), (1, 8)),
        (pruned_twice, (1, 8)),
        (addlight, (1, 3, 16, 16)),
    ],
)
def test_a_saved_module_computes_the_same(make, shape, options, tmp_path):
    model, x = make().eval(), torch.randn(shape)
    torch.testing.assert_close(reopened(model, tmp_path, **options)(x), model(x))


def test_every_stock_layer_class_is_vetted():
    layers = {cls for _, cls in inspect.getmembers(nn, inspect.isclass) if issubclass(cls, nn.Module)}
    refused = {cls for cls in layers if vetted.layer_class(f"{cls.__module__}.{cls.__name__}") is not cls}
    assert refused == {nn.DataParallel}  # unwrapped instead


def test_data_parallel_is_unwrapped(tmp_path):
    assert type(reopened(nn.DataParallel(cnn()), tmp_path)) is nn.Sequential


def test_sharing_dtypes_and_attributes_survive(tmp_path):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(2, 2).bfloat16())
    model[1].weight = model[0].weight
    model.append(model[0])
    model.append(nn.ParameterList([torch.ones(3)])).append(nn.ParameterDict({"gain": torch.ones(0)}))
    model.table = nn.Buffer(torch.arange(6)[2:])
    model.input_shape = (1, 4)
    opened = reopened(model, tmp_path)
    assert opened[1].weight is opened[0].weight and opened[3] is opened[0]
    assert opened.input_shape == (1, 4)
    torch.testing.assert_close(opened.state_dict(), model.state_dict())


def test_a_lazy_layer_initialises_on_first_use(tmp_path):
    model = nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d())
    assert reopened(model, tmp_path)(torch.ones(2, 5)).shape == (2, 3)


def test_writes_never_reach_the_file(tmp_path):
    opened = reopened(cnn(), tmp_path)
    before = (tmp_path / "model.bin").read_bytes()
    opened[0].weight.data.zero_()
    assert (tmp_path / "model.bin").read_bytes() == before


@pytest.mark.parametrize(
    ("library", "name"),
    [("torchvision", "mobilenet_v3_small"), ("timm", "test_vit"), ("timm", "fasternet_t0")],
)
def test_saved_library_models(library, name, tmp_path):
    package = pytest.importorskip(library)
    model = (package.create_model if library == "timm" else package.models.get_model)(name).eval()
    x = torch.randn(1, 3, 160, 160)
    torch.testing.assert_close(reopened(model, tmp_path)(x), model(x))


class OwnNet(nn.Module):
    pass


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: path.mkdir(), "holds no config.json"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda path: path.write_text("\ufeff\n<!DOCTYPE html>", encoding="utf-8"), "web page"),
        (lambda path: path.write_text("hello"), "not a model file"),
        (lambda path: path.write_bytes(pickle.dumps(cnn())), "plain pickle"),
        (lambda path: torch.save(torch.ones(2), path), "lone tensor"),
        (lambda path: torch.save(cnn().state_dict(), path), "only weights"),
        (lambda path: torch.save(cnn().state_dict(), path, **LEGACY), "only weights"),
        (lambda path: torch.save({"epoch": 3}, path), "no module or state dict"),
        (lambda path: path.write_text('{"error": "not found"}'), "is JSON"),
        (lambda path: path.write_bytes(b"\x89HDF\r\n\x1a\n"), "Keras"),
        (lambda path: torch.save(nn.Sequential(OwnNet()), path), "OwnNet"),
        (lambda path: torch.jit.script(cnn()).save(str(path)), "TorchScript"),
        (lambda path: torch.save(torch.fx.symbolic_trace(cnn()), path), "fx.GraphModule"),
    ],
)
def test_other_files_are_named(write, words, tmp_path):
    write(tmp_path / "model.pt")
    assert words in refusal(tmp_path / "model.pt")


@pytest.mark.parametrize("options", [{}, LEGACY])
def test_truncated_anywhere(options, tmp_path):
    path = tmp_path / "model.pt"
    torch.save(cnn(), path, **options)
    whole = path.read_bytes()
    for end in [*range(20, len(whole), 211), len(whole) - 1]:
        path.write_bytes(whole[:end])
        assert "truncated" in refusal(path).removeprefix(repr(str(path)))


def test_a_recompressed_file_is_not_misread(tmp_path):
    torch.save(cnn(), tmp_path / "a.pt")
    with zipfile.ZipFile(tmp_path / "a.pt") as old, zipfile.ZipFile(tmp_path / "b.pt", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name), zipfile.ZIP_DEFLATED)
    assert "was recompressed" in refusal(tmp_path / "b.pt")


@pytest.mark.parametrize("options", [{}, LEGACY])
def test_damage_gives_a_module_or_one_line(options, tmp_path):
    path = tmp_path / "model.pt"
    torch.save(cnn(), path, **options)
    whole = path.read_bytes()

    @settings(max_examples=100, derandomize=True, deadline=None, database=None)
    @given(st.integers(0, len(whole) - 1), st.binary(min_size=1, max_size=4))
    def check(at, noise):
        path.write_bytes(whole[:at] + noise + whole[at + len(noise) :])
        try:
            assert isinstance(open_model(path).module, nn.Module)
        except ProfileError as error:
            assert "\n" not in str(error)

    check()


def test_refusals_and_shapes_load_no_torch(tmp_path):
    (tmp_path / "empty.pt").touch()
    torch.save(cnn().state_dict(), tmp_path / "weights.pt")
    script = """
import contextlib, sys
from energy_profiler.readers import open_model
for name in ("missing.pt", "empty.pt", "missing.py:net"):
    with contextlib.suppress(ValueError):
        open_model(name)
from pathlib import Path
from energy_profiler.readers.saved import checkpoint, inert
(found,) = checkpoint.find_models(inert.read_saved(Path("weights.pt"), inert.Kind.TORCH_ZIP))
assert found.weights["0.weight"].shape == (4, 3, 3, 3)
sys.exit("torch" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
