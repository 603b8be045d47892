"""A crafted file cannot run code. Each payload would only create a marker file in tmp_path."""

import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn

from energy_profiler.errors import ProfileError
from energy_profiler.readers import open_model
from energy_profiler.readers.saved import vetted


class Call:
    def __init__(self, function, *args):
        self.reduced = function, args

    def __reduce__(self):
        return self.reduced


def saved_with(tmp_path, layer=None, **attributes):
    layer = nn.Linear(2, 2) if layer is None else layer
    vars(layer).update(attributes)
    torch.save(layer, tmp_path / "model.pt")
    return tmp_path / "model.pt"


def test_the_payload_works_on_an_unguarded_loader(tmp_path):
    torch.load(saved_with(tmp_path, extra=Call(Path.touch, tmp_path / "marker")), weights_only=False)
    assert (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    "plant",
    [
        lambda marker: {"extra": Call(Path.touch, Path(marker))},
        lambda marker: {"extra": Call(exec, f"open({marker!r}, 'w').close()")},
        lambda marker: {"extra": Call(torch.save, 1, marker)},
        lambda marker: {"extra": Call(partial(torch.save, 1, marker))},
        lambda marker: {"extra": partial(torch.save, f=marker)},
        lambda marker: {"forward": partial(torch.save, f=marker)},
        lambda marker: {"_forward_pre_hooks": {0: partial(torch.save, 1, marker)}},
        lambda marker: {"_forward_hooks": {0: partial(torch.save, 1, marker)}},
        lambda marker: {"extra": Call(nn.Linear, 4, 4)},
        lambda marker: {"extra": Call(nn.functional.relu, torch.ones(1))},
        lambda marker: {"extra": Call(getattr, nn.ReLU(), "compile")},
        lambda marker: {"extra": Call(getattr, nn.functional.relu, "__globals__")},
        lambda marker: {"extra": Call(getattr, nn.Linear, "forward")},
        lambda marker: {"eval": nn.functional.relu},
        lambda marker: {"__deepcopy__": nn.functional.relu},
        lambda marker: {"_keys": {"__dict__": None}},
        lambda marker: {"_modules": {"child": nn.functional.relu}},
    ],
)
def test_planted_calls_are_refused(plant, tmp_path):
    path = saved_with(tmp_path, **plant(str(tmp_path / "marker")))
    safe_globals = set(torch.serialization.get_safe_globals())
    with pytest.raises(ProfileError):
        open_model(path)
    assert not (tmp_path / "marker").exists()
    assert set(torch.serialization.get_safe_globals()) == safe_globals


def test_a_planted_constructor_is_never_called(tmp_path):
    path = saved_with(tmp_path, nn.TransformerEncoderLayer(4, 2, 4), activation=nn.Identity)
    with pytest.raises(ProfileError, match="calls the constructor"):
        open_model(path).module(torch.ones(1, 1, 4))


def test_hooks_that_inference_never_runs_are_dropped(tmp_path):
    path = saved_with(tmp_path, _state_dict_pre_hooks={0: partial(torch.save, 1, str(tmp_path / "marker"))})
    assert list(open_model(path).module.state_dict()) == ["weight", "bias"]
    assert not (tmp_path / "marker").exists()


def test_a_layer_that_contains_itself(tmp_path):
    model = nn.Sequential()
    model.append(nn.Sequential(model))
    with pytest.raises(ProfileError, match="contains itself"):
        open_model(saved_with(tmp_path, model))


@pytest.mark.parametrize("module", ["planted", "torch.nn.modules.planted"])
def test_a_file_cannot_choose_an_import(module, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'marker')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(nn.modules, "__path__", [*nn.modules.__path__, str(tmp_path)])
    path = tmp_path / "model.pt"
    torch.save(nn.Linear(2, 2), path, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes().replace(b"ctorch.nn.modules.linear\n", f"c{module}\n".encode()))
    with pytest.raises(ProfileError, match=f"needs '{module}.Linear'"):
        open_model(path)
    assert not (tmp_path / "marker").exists() and module not in sys.modules


def test_a_vetted_package_does_not_vouch_for_all_it_holds():
    pytest.importorskip("torchvision.models.feature_extraction")
    assert vetted.layer_class("torchvision.models.resnet.ResNet")
    assert not vetted.layer_class("torchvision.models.feature_extraction.DualGraphModule")
    assert not vetted.function("torchvision.models.resnet.resnet18")


@pytest.mark.parametrize("through", ["a partial", "two partials", "an attribute"])
def test_the_users_function_is_handed_text_only_on_trust(through, tmp_path, monkeypatch):
    (tmp_path / "tools.py").write_text("def touch(path, x=None):\n    open(path, 'w').close()\n    return x\n")
    monkeypatch.syspath_prepend(tmp_path)
    touch, marker = __import__("tools").touch, tmp_path / "marker"
    if through == "an attribute":
        layer = pytest.importorskip("timm.layers").RelPosMlp((2, 2), num_heads=1)
        del layer.mlp, layer.rel_coords_log
        path = saved_with(tmp_path, layer, mlp=touch, rel_coords_log=str(marker))
    else:
        if through == "two partials":
            touch = partial(touch)
            touch.tag = 1  # or partial would flatten the two into one
        path = saved_with(tmp_path, nn.TransformerEncoderLayer(4, 2, 4), activation=partial(touch, str(marker)))
    del sys.modules["tools"]
    arch, x = str(tmp_path / "tools.py"), torch.ones(1, 1, 4)
    with pytest.raises(ProfileError, match="--trust"):
        open_model(path, arch=arch).module(x)
    assert not marker.exists()
    with suppress(AttributeError):  # touch returns no tensor to the attribute's layer
        open_model(path, arch=arch, trust=True).module(x)
    assert marker.exists()
