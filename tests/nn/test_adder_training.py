"""The gradients against ADDLight's equations, the blocks, the adder twin, and every way to record a layer."""

import copy
from itertools import product

import pytest
import torch
import torchscript  # noqa: F401
from test_adder_layers import GEOMETRIES, by_loops, randomised
from torch import nn

import energy_profiler as ep
from energy_profiler.errors import ProfileError
from energy_profiler.nn import (
    Adder2d,
    AdderLinear,
    SeparableAdder2d,
    SqueezeExcite,
    adapt_learning_rates,
    tiled,
    to_adder,
)
from energy_profiler.zoo import addlight, cnnlight

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
SHAPE = (2, 4, 7, 8)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def gradients(run, layer, images, upstream):
    images = images.detach().requires_grad_()
    return torch.autograd.grad(run(images), (images, layer.weight), upstream)


def by_equations(layer, arguments, images, upstream):
    """A Conv2d with a single 1 in each filter picks out one tap, and its backward pass puts that tap back."""
    picker = nn.Conv2d(**{**arguments, "bias": False}).requires_grad_(False)
    images, weight = images.detach().requires_grad_(), layer.weight.detach()
    to_images, to_weight = 0, torch.zeros_like(weight)
    for channel, row, column in product(*map(range, weight.shape[1:])):
        picker.weight.zero_()[:, channel, row, column] = 1
        x, f = picker(images), weight[:, channel, row, column, None, None]
        to_weight[:, channel, row, column] = (upstream * (x.detach() - f)).sum((0, 2, 3))  # equation 3
        to_images += torch.autograd.grad(x, images, upstream * nn.functional.hardtanh(f - x))[0]  # 4 and 5
    return to_images, to_weight


def check_against_equations(arguments, images, prepare=lambda layer: layer):
    arguments = {"in_channels": 4, "out_channels": 6, "dtype": torch.float64, **arguments}
    layer = randomised(Adder2d(**arguments))
    run, expected = prepare(layer), by_loops(layer, arguments, images)
    torch.testing.assert_close(run(images), expected)
    upstream = torch.randn_like(expected)
    torch.testing.assert_close(
        gradients(run, layer, images, upstream), by_equations(layer, arguments, images, upstream)
    )


@pytest.mark.parametrize("tile", [1, 700, 2**18])
@pytest.mark.parametrize("shape", [(1, 4, 4, 4), SHAPE, (7, 4, 11, 12)], ids=str)
@pytest.mark.parametrize("geometry", [*GEOMETRIES, {"kernel_size": 3, "out_channels": 4, "groups": 4}], ids=str)
def test_gradients_follow_the_equations(geometry, shape, tile, monkeypatch):
    monkeypatch.setattr(tiled, "_CPU_TILE", tile)
    check_against_equations(geometry, torch.randn(shape, dtype=torch.float64))


@pytest.mark.parametrize(
    "lay_out",
    [
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x[1:, :, 1::2, 2:],
        lambda x: x[:1].expand(3, -1, -1, -1),
        lambda x: x.mT,
    ],
    ids=["channels last", "sliced", "expanded", "transposed"],
)
@pytest.mark.parametrize("geometry", GEOMETRIES[:4], ids=str)
def test_any_memory_layout(geometry, lay_out):
    check_against_equations(geometry, lay_out(torch.randn(3, 4, 9, 8, dtype=torch.float64)))


@pytest.mark.parametrize(
    "prepare",
    [
        torch.jit.script,
        torch.fx.symbolic_trace,
        lambda layer: torch.compile(layer, backend="aot_eager", fullgraph=True),
        torch.func.vmap,
    ],
    ids=["scripted", "fx", "compiled", "vmap"],
)
@pytest.mark.parametrize("geometry", [GEOMETRIES[3], GEOMETRIES[8]], ids=str)
def test_transformed_layers_train_alike(geometry, prepare):
    check_against_equations(geometry, torch.randn(SHAPE, dtype=torch.float64), prepare)


def test_gradients_by_hand():
    layer = AdderLinear(3, 1, bias=False)
    layer.load_state_dict({"weight": torch.tensor([[1.0, 0.5, -4.0]])})
    to_input, to_weight = gradients(layer, layer, torch.tensor([-2.0, 0.25, 1.0]), torch.tensor([2.0]))
    assert to_weight.tolist() == [[2 * -3, 2 * -0.25, 2 * 5]]
    assert to_input.tolist() == [2 * 1, 2 * 0.25, 2 * -1]


@pytest.mark.parametrize("prepare", [lambda layer: layer, torch.jit.script], ids=["eager", "scripted"])
@pytest.mark.parametrize("leading", [(), (2,), (20, 30), (0,)])
def test_linear_gradients_follow_the_equations(leading, prepare):
    layer = AdderLinear(5, 3, dtype=torch.float64)
    x, upstream = (torch.randn(*leading, size, dtype=torch.float64) for size in (5, 3))
    difference, g = x[..., None, :] - layer.weight.detach(), upstream[..., None]
    expected = (g * nn.functional.hardtanh(-difference)).sum(-2), (g * difference).reshape(-1, 3, 5).sum(0)
    torch.testing.assert_close(gradients(prepare(layer), layer, x, upstream), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [False, True])
def test_narrow_dtypes_round_only_the_result(dtype, autocast):
    arguments = {"in_channels": 4, "out_channels": 6, "kernel_size": 3, "bias": False}
    layer, images = Adder2d(**arguments, dtype=torch.float32 if autocast else dtype), torch.randn(SHAPE).to(dtype)
    exact, arguments = copy.deepcopy(layer).double(), {**arguments, "dtype": torch.float64}
    with torch.autocast("cpu", enabled=autocast):
        output = layer(images)
        upstream = torch.randn_like(output)
        found = gradients(layer, layer, images, upstream)
    to_images, to_weight = by_equations(exact, arguments, images.double(), upstream.double())
    torch.testing.assert_close(output, by_loops(exact, arguments, images.double()).to(layer.weight.dtype))
    torch.testing.assert_close(found, (to_images.to(dtype), to_weight.to(layer.weight.dtype)))


def test_frozen_weights_and_constant_inputs():
    layer, images, upstream = Adder2d(4, 6, 1), torch.randn(SHAPE), torch.randn(2, 6, 7, 8)
    to_images, to_weight = gradients(layer, layer, images, upstream)
    layer(images).backward(upstream)
    layer.requires_grad_(False)(images.requires_grad_()).backward(upstream)
    torch.testing.assert_close((images.grad, layer.weight.grad), (to_images, to_weight))
    torch.testing.assert_close(layer.bias.grad, upstream.sum((0, 2, 3)))


@pytest.mark.parametrize("closure", [False, True])
def test_adaptive_learning_rate(closure):
    model = nn.Sequential(nn.Linear(3, 4), AdderLinear(4, 5), nn.BatchNorm1d(5), AdderLinear(5, 2)).double()
    x = torch.randn(8, 3, dtype=torch.float64)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    adapt_learning_rates(optimizer, model, eta=0.2)

    def backward():
        optimizer.zero_grad()
        model(x).square().sum().backward()

    backward()
    expected = {}
    for name, value in model.named_parameters():
        local = 0.2 * value.numel() ** 0.5 / value.grad.norm() if name in ("1.weight", "3.weight") else 1  # equation 9
        expected[name] = value.detach() - 0.5 * local * value.grad  # equation 8
    optimizer.step(backward if closure else None)
    torch.testing.assert_close(dict(model.named_parameters()), expected)


@pytest.mark.parametrize("fused", [False, True])
def test_adaptive_learning_rate_with_a_gradient_scaler(fused):
    layer, scaler = AdderLinear(4, 4), torch.amp.GradScaler("cpu")
    before, optimizer = layer.weight.detach().clone(), torch.optim.SGD(layer.parameters(), lr=1, fused=fused)
    adapt_learning_rates(optimizer, layer, eta=0.1)
    scaler.scale(layer(torch.randn(2, 4)).sum()).backward()
    scaler.step(optimizer)
    assert (layer.weight - before).square().mean().sqrt().item() == pytest.approx(0.1, rel=1e-4)


def test_adaptive_learning_rate_leaves_zero_and_missing_gradients():
    model = nn.Sequential(AdderLinear(2, 2), AdderLinear(2, 2))
    before, optimizer = copy.deepcopy(model.state_dict()), torch.optim.Adam(model.parameters())
    adapt_learning_rates(optimizer, model)
    model[0].weight.grad = torch.zeros(2, 2)
    optimizer.step()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    with pytest.raises(ProfileError, match="eta"):
        adapt_learning_rates(optimizer, model, eta=0)


def standardised(x):
    return nn.functional.batch_norm(x, None, None, training=True)


def test_separable_adder_follows_equations_10_and_11():
    block, x = SeparableAdder2d(4, 6, 3, stride=2).double(), torch.randn(SHAPE, dtype=torch.float64)
    windows = x.unfold(2, 3, 2).unfold(3, 3, 2)
    y1 = standardised(-(windows - block.depthwise.weight.view(4, 1, 1, 3, 3)).abs().sum((4, 5)))
    y2 = standardised(-(y1[:, None] - block.pointwise.weight).abs().sum(2))
    torch.testing.assert_close(block(x), y2)


def test_additive_squeeze_and_excitation():
    block, x = SqueezeExcite(4, 3).double(), torch.randn(5, 4, 2, 2, dtype=torch.float64)
    hidden = standardised(-torch.cdist(x.mean((2, 3)), block.reduce.fc.weight, p=1)).relu()
    gates = standardised(-torch.cdist(hidden, block.gate.fc.weight, p=1)).sigmoid()
    torch.testing.assert_close(block(x), x * gates[:, :, None, None])


class Tangled(nn.Module):
    """Its layers are declared out of order, and meet their norms in every way."""

    input_shape = SHAPE

    def __init__(self):
        super().__init__()
        self.last, self.tokens, self.dense = nn.Linear(5, 2), nn.Linear(4, 5), nn.Linear(5, 5)
        self.twice, self.forked, self.grouped = nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1)
        self.norm, self.late, self.groups = nn.BatchNorm2d(4), nn.BatchNorm2d(4), nn.GroupNorm(2, 4)
        self.folded = nn.Sequential(nn.Conv2d(4, 4, 3, 2, 1, groups=2, bias=False), nn.Dropout(), nn.BatchNorm2d(4))
        self.first, self.layer_norm = nn.Conv2d(4, 4, 3), nn.LayerNorm(5)

    def forward(self, x):
        x = self.late(self.twice(self.twice(self.first(x).relu()).relu()).relu_())
        x = self.forked(self.folded(x).relu())
        x = self.groups(self.grouped(x + self.norm(x)))
        x = self.layer_norm(self.tokens(x.flatten(2).mT))
        return self.last(self.dense(x).relu().mean(1))


def totals(model, *inputs, **options):
    report = ep.profile(model, *inputs, **options)
    assert not report.uncounted
    return {name: figure for name, figure in report.to_dict()["totals"].items() if figure is not None}


@pytest.mark.parametrize("build", [cnnlight, Tangled, lambda: Tangled().requires_grad_(False).double()])
def test_twin_costs_what_the_what_if_says(build):
    model = build()
    before = copy.deepcopy(model)
    twin = to_adder(model)
    assert totals(twin) == pytest.approx(totals(model, what_if="adder"), rel=1e-12)
    assert repr(model) == repr(before)
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert all(layer.training for layer in twin.modules())
    assert {p.data_ptr() for p in twin.parameters()}.isdisjoint(p.data_ptr() for p in model.parameters())


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3_small", "squeezenet1_1"])
def test_twins_of_stock_models(name):
    model, shape = pytest.importorskip("torchvision.models").get_model(name), (1, 3, 64, 64)
    assert totals(to_adder(model, shape), shape) == pytest.approx(totals(model, shape, what_if="adder"), rel=1e-12)


def test_twin_of_cnnlight_is_addlight():
    assert totals(to_adder(cnnlight())) == pytest.approx(totals(addlight()), rel=1e-12)


def test_twin_drops_a_bias_that_batch_norm_cancels():
    model = nn.Sequential(nn.Conv2d(4, 4, 1), nn.Conv2d(4, 6, 1), nn.BatchNorm2d(6), nn.Conv2d(6, 2, 1))
    twin = to_adder(model, SHAPE)
    assert twin[1].bias is None
    found, expected = totals(twin, SHAPE), totals(model, SHAPE, what_if="adder")
    assert all(found[key] == expected[key] for key in ("flops", "flash_bytes", "peak_ram_bytes", "energy_j"))


def test_twin_keeps_the_ends_and_what_it_is_told_to():
    model = Tangled()
    twin = to_adder(model, keep=["folded"])
    products = {name for name, layer in twin.named_modules() if isinstance(layer, nn.Conv2d | nn.Linear)}
    assert products == {"first", "folded.0", "last"}
    assert torch.equal(twin.first.weight, model.first.weight)


def test_twin_learns():
    x = torch.randn(256, 2)
    labels = (x[:, 0] * x[:, 1] > 0).long()  # no straight line does much better than half
    model = to_adder(nn.Sequential(nn.Linear(2, 8), nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 2)), x)
    optimizer = torch.optim.SGD(model[1:].parameters(), lr=0.1, momentum=0.9)
    adapt_learning_rates(optimizer, model)
    for _ in range(100):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()
    assert (model(x).argmax(1) == labels).float().mean() > 0.85


@pytest.mark.parametrize(
    ("middle", "options", "expected"),
    [
        ([nn.Conv1d(4, 4, 1)], {"example": (1, 4, 4)}, r"'1' \(Conv1d\).*keep=\['1'\]"),
        ([], {"example": (1, 4)}, "no layer to convert"),
        ([], {}, "give one"),
        ([], {"example": (1, 5)}, "rejects the input"),
        ([], {"example": (1, 4), "keep": ["head"]}, "no layer 'head'"),
    ],
)
def test_twin_refusals(middle, options, expected):
    with pytest.raises(ProfileError, match=expected):
        to_adder(nn.Sequential(nn.Linear(4, 4), *middle, nn.Linear(4, 4)), **options)


def small_net():
    layers = SeparableAdder2d(4, 6, 3, 2, 1), nn.ReLU(), SqueezeExcite(6, 2), Adder2d(6, 4, 2, groups=2)
    return nn.Sequential(*layers, nn.Flatten(), AdderLinear(36, 3)).eval()


TERMS = 16 * (4 * 9 + 4 * 6) + 2 * 6 * 2 + 9 * 4 * 12 + 36 * 3  # of one image


@pytest.mark.parametrize(
    "record",
    [torch.jit.script, torch.compile, torch.fx.symbolic_trace, lambda net: torch.jit.trace(net, torch.randn(SHAPE))],
    ids=["scripted", "compiled", "fx", "traced"],
)
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_recorded_modules_cost_the_same(record):
    found, expected = totals(record(small_net()), SHAPE), totals(small_net(), SHAPE)
    assert found["adder_terms"] == 2 * TERMS
    assert found == pytest.approx(expected, rel=1e-12)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "any batch"])
@pytest.mark.parametrize("form", ["pt2", "core pt2", "onnx", "traced onnx"])
def test_exported_files_cost_the_same(form, dynamic, tmp_path):
    net, example, path = small_net(), (torch.randn(SHAPE),), tmp_path / f"net.{form.split()[-1]}"
    shapes = ({0: torch.export.Dim("batch")},) if dynamic else None
    if form == "traced onnx":
        axes = {"x": {0: "batch"}} if dynamic else None
        torch.onnx.export(net, example, path, dynamo=False, input_names=["x"], dynamic_axes=axes)
    elif form == "onnx":
        pytest.importorskip("onnxscript")
        torch.onnx.export(net, example, path, dynamo=True, dynamic_shapes=shapes, verbose=False)
    else:
        program = torch.export.export(net, example, dynamic_shapes=shapes)
        torch.testing.assert_close(program.module()(*example), net(*example))
        torch.export.save(program.run_decompositions() if form == "core pt2" else program, path)
    shape = (3, *SHAPE[1:]) if dynamic else SHAPE
    found, expected = totals(path, shape), totals(net, shape)
    assert found["adder_terms"] == shape[0] * TERMS
    keys = ("macs", "mul", "add", "peak_ram_bytes")
    assert {key: found[key] for key in keys} == {key: expected[key] for key in keys}


@pytest.mark.parametrize("build", [small_net, addlight])
def test_real_tensors_cost_the_same_as_shapes(build):
    model = build()
    shape = getattr(model, "input_shape", SHAPE)
    expected = totals(model, shape)
    model.register_forward_hook(lambda module, inputs, output: output.tolist() and None)
    report = ep.profile(model, shape)
    assert [doubt.code for doubt in report.doubts] == ["left-pytorch"]
    assert totals(model, shape) == expected


def test_saved_twin_and_blocks_open(tmp_path):
    model = to_adder(nn.Sequential(nn.Conv2d(4, 4, 1), small_net(), nn.Linear(3, 3), nn.Linear(3, 2)), SHAPE)
    torch.save(model, tmp_path / "model.pt")
    assert totals(tmp_path / "model.pt", SHAPE) == totals(model, SHAPE)
