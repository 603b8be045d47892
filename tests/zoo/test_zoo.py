import io
from collections import Counter
from itertools import pairwise

import pytest
import torch
from torch import nn

import energy_profiler as ep
from energy_profiler.nn import Adder2d, AdderLinear
from energy_profiler.readers import open_model
from energy_profiler.zoo import MODELS, NAMED, addlight, cnnlight, dscnn, model2, model3

PRODUCTS = (nn.Conv2d, nn.Linear)
ADDERS = (Adder2d, AdderLinear)
LIGHT = [name for name in NAMED if name not in ("dscnn", "lenet", "vgg16")]

TERMS = {
    "stem": 56 * 56 * 32 * 3 * 9,
    "block_a": 28 * 28 * 32 * (9 + 40) + 2 * 32 * 2,
    "block_b": 28 * 28 * 40 * 80 + 14 * 14 * 80 * (9 + 80) + 2 * 80 * 2,
    "head": 14 * 14 * 80 * 1280,
    "classifier": 1280 * 6,
}


@torch.no_grad()
def terms_by_part(model, kinds):
    terms = Counter()
    for name, layer in model.named_modules():
        if isinstance(layer, kinds):

            def count(layer, inputs, output, name=name):
                terms[name.split(".")[0]] += output.numel() * layer.weight[0].numel()

            layer.register_forward_hook(count)
    model.to("meta").eval()(torch.empty(model.input_shape, device="meta"))
    return terms


def parameters(model):
    return sum(parameter.numel() for parameter in model.parameters())


def test_cnnlight_counts():
    assert terms_by_part(cnnlight(), PRODUCTS) == TERMS
    assert sum(TERMS.values()) == 27_921_664
    assert parameters(cnnlight()) == 126_650


def test_addlight_multiplies_only_in_the_stem_and_classifier():
    products, adders = terms_by_part(addlight(), PRODUCTS), terms_by_part(addlight(), ADDERS)
    assert products + adders == TERMS
    assert set(products) == {"stem", "classifier"}
    assert (products.total(), adders.total()) == (2_717_184, 25_204_480)
    # A scale and a shift for each output of the four squeeze-and-excitation layers.
    assert parameters(addlight()) == 126_650 + 2 * (2 + 32 + 2 + 80)


def test_every_adder_layer_is_normalised():
    followers = [after for layer, after in pairwise(addlight().modules()) if isinstance(layer, ADDERS)]
    assert Counter(map(type, followers)) == {nn.BatchNorm2d: 6, nn.BatchNorm1d: 4}


def test_shortcut_runs_from_the_depthwise_output():
    block = cnnlight().eval().block_b
    nn.init.zeros_(block.project.conv.weight)
    features = torch.randn(1, 40, 8, 8, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(block(features), block.depthwise(block.expand(features)))


@pytest.mark.parametrize("name", LIGHT)
def test_gradients_reach_the_stem(name):
    torch.manual_seed(0)
    model = NAMED[name](num_classes=9)
    logits = model(torch.randn(4, 3, 16, 16))
    assert logits.shape == (4, 9)
    nn.functional.cross_entropy(logits, torch.arange(4)).backward()
    assert model.stem.conv.weight.grad.abs().sum() > 0


@pytest.mark.parametrize("name", ["addlight", "cnnlight"])
def test_loads_with_weights_only_and_keeps_its_input_shape(name):
    model = MODELS[name]().eval()
    file = io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    with torch.serialization.safe_globals(list({type(layer) for layer in model.modules()})):
        loaded = torch.load(file, weights_only=True)
    assert vars(loaded)["input_shape"] == (1, 3, 112, 112)
    images = torch.ones(1, 3, 16, 16)
    assert torch.equal(loaded(images), model(images))


@pytest.mark.parametrize(
    ("name", "mib", "million_terms"),
    [("model1", 0.245, 176.33), ("model2", 0.483, 111.66), ("model3", 0.782, 73.81), ("model4", 1.458, 64.88)],
)
def test_the_four_structures(name, mib, million_terms):
    plain, adder = ep.profile(f"zoo:{name}").totals, ep.profile(f"zoo:{name}-adder").totals
    assert (round(plain.size_bytes / 2**20, 3), round(plain.macs / 1e6, 2)) == (mib, million_terms)
    assert adder.macs == 112 * 112 * 32 * 27 + 1280 * 6
    assert adder.macs + adder.adder_terms == plain.macs


def test_ablations_remove_only_their_own_work():
    whole = ep.profile("zoo:cnnlight").totals
    no_se, no_shortcut = (ep.profile(f"zoo:cnnlight,{switch}").totals for switch in ("no-se", "no-shortcut"))
    assert whole.macs - no_se.macs == 2 * 32 * 2 + 2 * 80 * 2
    assert whole.params - no_se.params == (2 * 32 * 2 + 2 + 32) + (2 * 80 * 2 + 2 + 80)
    assert (whole.flops - no_shortcut.flops, whole.params) == (80 * 14 * 14, no_shortcut.params)


def test_switches_by_name_are_those_of_python():
    by_name = ep.profile("zoo:Model3_Adder, no-se,no_shortcut, classes=10")
    assert by_name.totals == ep.profile(model3(10, adder=True, se=False, shortcut=False)).totals
    assert by_name.layers[-1].output_shape == (1, 10)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("vgg16,no-se", "no switch 'no-se'; it takes classes=N"),
        ("cnnlight,classes=0", "from 1 to"),
        ("cnnlight,", "it takes no-se, no-shortcut"),
        ("cnnlight-no-se", "zoo:cnnlight,no-se"),
    ],
)
def test_bad_switches(spec, message):
    with pytest.raises(ep.ProfileError, match=message):
        open_model(f"zoo:{spec}")


@pytest.mark.parametrize("name", NAMED)
def test_opened_by_name_without_weights_and_wholly_counted(name):
    module = open_model(f"zoo:{name}").module
    assert all(parameter.is_meta for parameter in module.parameters())
    report = ep.profile(module)
    assert (report.inputs[0].source, list(report.uncounted)) == ("architecture", [])


def test_vgg16_is_torchvisions():
    pytest.importorskip("torchvision")
    ours, theirs = ep.profile("zoo:vgg16,classes=1000").totals, ep.profile("torchvision:vgg16").totals
    assert (ours.macs, ours.params) == (theirs.macs, theirs.params)


def test_dscnn_and_lenet_counts():
    stages = {224: (3, 64, 64), 112: (64, 128, 128), 56: (128, 256, 256, 256), 28: (256, 512, 512, 512), 14: (512,) * 4}
    separable = sum(side**2 * m * (9 + n) for side, widths in stages.items() for m, n in pairwise(widths))
    assert ep.profile("zoo:dscnn").totals.macs == separable + 4096 * (512 * 7 * 7 + 4096 + 8)
    convolutions = 25 * (220**2 * 3 * 6 + 106**2 * 6 * 16)
    assert ep.profile("zoo:lenet").totals.macs == convolutions + 16 * 53**2 * 120 + 120 * 84 + 84 * 8


def test_the_image_survives_dscnns_convolutions():
    torch.manual_seed(0)
    stages = dscnn()[:5]
    assert stages(torch.randn(2, 3, 32, 32)).std(0).mean() > 0.01


@pytest.mark.parametrize("name", ["model1", "model4-adder", "lenet"])
@pytest.mark.parametrize("weights_alone", [False, True])
def test_saved_models_open_with_no_options(name, weights_alone, tmp_path):
    model = NAMED[name](num_classes=3)
    torch.save(model.state_dict() if weights_alone else model, tmp_path / "model.pt")
    assert ep.profile(tmp_path / "model.pt").totals == ep.profile(f"zoo:{name},classes=3").totals


def test_a_saved_ablation_keeps_its_switches(tmp_path):
    model = addlight(se=False, shortcut=False)
    torch.save(model, tmp_path / "model.pt")
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    expected = ep.profile(model).totals
    assert ep.profile(tmp_path / "model.pt").totals == expected
    assert ep.profile(tmp_path / "weights.pt", arch="zoo:addlight,no-se,no-shortcut").totals == expected


def test_model2s_weights_are_cnnlights_at_any_size(tmp_path):
    torch.save(model2().state_dict(), tmp_path / "weights.pt")
    assert ep.profile(tmp_path / "weights.pt").architecture == "zoo:cnnlight"
    assert ep.profile(tmp_path / "weights.pt", (1, 3, 224, 224)).totals == ep.profile("zoo:model2").totals
