"""The counting rules of docs/counting.md, each against its closed form."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from nets import Net, counted, operations, rows
from torch import nn

import energy_profiler as ep
from energy_profiler.nn import Adder2d, AdderLinear
from energy_profiler.report import Cost

R = torch.randn


def test_cnnlight_and_addlight():
    stem, classifier = 32 * 56 * 56 * 27, 1280 * 6
    block_a = 32 * 784 * 9 + 2 * 32 * 2 + 40 * 784 * 32
    block_b = 80 * 784 * 40 + 80 * 196 * 9 + 2 * 80 * 2 + 80 * 196 * 80
    inner = block_a + block_b + 1280 * 196 * 80
    convolutional, additive = counted("zoo:cnnlight"), counted("zoo:addlight")
    assert (convolutional.macs, convolutional.params) == (stem + inner + classifier, 126_650)
    assert (additive.macs, additive.adder_terms) == (stem + classifier, inner)
    # The papers' own counts give 54.9%; normalising each adder layer takes a little of it back.
    assert 0.52 < 1 - additive.compute_energy_j / convolutional.compute_energy_j < 0.549


@settings(derandomize=True, max_examples=40, deadline=None)
@given(*[st.integers(1, 3)] * 6, st.integers(0, 2), st.integers(7, 12), st.booleans())
def test_convolution_and_its_adder_twin(groups, ins, outs, kernel, stride, dilation, padding, side, bias):
    arguments = (groups * ins, groups * outs, kernel, stride, padding, dilation, groups, bias)
    places = (side + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
    terms = 2 * groups * outs * places**2 * ins * kernel**2
    shape = (2, groups * ins, side, side)
    conv, adder = counted(nn.Conv2d(*arguments), shape), counted(Adder2d(*arguments), shape)
    assert (conv.macs, conv.adder_terms, operations(conv)) == (terms, 0, (terms, terms, 0, 0))
    assert (adder.macs, adder.adder_terms, operations(adder)) == (0, terms, (0, 2 * terms, 0, 0))
    assert adder.peak_ram_bytes == conv.peak_ram_bytes == 4 * 2 * groups * (ins * side**2 + outs * places**2)
    assert adder.flash_bytes == conv.flash_bytes == conv.size_bytes


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (torch.relu, (0, 0, 24, 0)),
        (F.relu6, (0, 0, 48, 0)),
        (torch.sigmoid, (0, 0, 0, 24)),
        (F.silu, (24, 0, 0, 24)),
        (lambda x: x * torch.sigmoid(x), (24, 0, 0, 24)),
        (lambda x: x**2, (24, 0, 0, 0)),
        (lambda x: x**0.3, (0, 0, 0, 24)),
        (lambda x: torch.add(x, x, alpha=2), (24, 24, 0, 0)),
        (lambda x: x.clamp(min=0) / 3, (0, 0, 24, 24)),
        (lambda x: x.sum(-1), (0, 6 * 3, 0, 0)),
        (lambda x: x.mean((1, 2)), (2, 2 * 11, 0, 0)),
        (lambda x: x.softmax(-1), (24, 24 + 18, 18, 24 + 6)),
        (lambda x: F.max_pool1d(x, 2), (0, 0, 12, 0)),
        (lambda x: F.avg_pool1d(x, 3, 1), (12, 24, 0, 0)),
        (lambda x: F.adaptive_avg_pool1d(x, 3), (18, 18, 0, 0)),  # three bins of two
        (lambda x: F.dropout(x, 0.5, False).transpose(0, 1).contiguous().flatten().clone(), (0, 0, 0, 0)),
    ],
)
def test_work_outside_contractions(function, expected):
    totals = counted(Net(lambda m, x: function(x)), (2, 3, 4))
    assert (operations(totals), totals.macs, totals.flops) == (expected, 0, sum(expected))


def test_batch_norm_folds_into_a_convolution_but_not_an_adder_layer():
    terms, outputs = 8 * 36 * 27, 8 * 36
    conv = counted(nn.Sequential(nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8)), (1, 3, 8, 8))
    assert operations(conv) == (terms, terms, 0, 0)
    assert (conv.size_bytes, conv.flash_bytes) == (4 * (216 + 16), 4 * (216 + 8))
    adder = counted(nn.Sequential(Adder2d(3, 8, 3, bias=False), nn.BatchNorm2d(8)), (1, 3, 8, 8))
    assert operations(adder) == (outputs, 2 * terms + outputs, 0, 0)
    assert adder.flash_bytes == 4 * (216 + 16)


@pytest.mark.parametrize(
    ("function", "extra"),
    [
        (lambda m, x: m.norm(m.fc(x).flatten(0, 1)), 0),
        (lambda m, x: m.norm(m.fc(x).transpose(1, 2)), 0),
        (lambda m, x: m.fc(x) * m.norm.weight + m.norm.bias, 0),
        (lambda m, x: m.fc(x) * m.norm.weight[:2].repeat_interleave(2) + m.norm.bias[:2].repeat(2), 0),
        (lambda m, x: m.norm(m.fc(x)), 32),  # along the rows, which no weight can absorb
        (lambda m, x: (m.norm((y := m.fc(x)).transpose(1, 2)), y), 32),  # the raw output is needed too
        (lambda m, x: m.norm(m.fc(x).relu().transpose(1, 2)), 32),
    ],
)
def test_what_folds(function, extra):
    totals = counted(Net(function, fc=nn.Linear(4, 4), norm=nn.BatchNorm1d(4)), (2, 4, 4))
    assert (totals.mul, totals.add) == (128 + extra, 128 + extra)


def test_work_on_parameters_alone_is_free_and_stored_once():
    def forward(m, x):
        for _ in range(3):
            x = x @ (m.low @ m.high).tanh()
        return x

    totals = counted(Net(forward, low=R(8, 2), high=R(2, 8)), (1, 8))
    assert (operations(totals), totals.size_bytes, totals.flash_bytes) == ((192, 192, 0, 0), 4 * 32, 4 * 64)


def test_peak_ram_keeps_a_shortcut_alive_and_applies_activations_in_place():
    block = nn.Sequential(nn.Linear(10, 100), nn.ReLU(), nn.Linear(100, 200), nn.GELU(), nn.Linear(200, 10))
    assert counted(block, (1, 10)).peak_ram_bytes == 4 * (100 + 200)
    report = ep.profile(Net(lambda m, x: x + m.block(x), block=block), (1, 10))
    assert (report.totals.peak_ram_bytes, report.peak_layer) == (4 * (10 + 100 + 200), "block.2")


def test_peak_ram_of_mobilenet_v2():
    pytest.importorskip("torchvision")
    assert counted("torchvision:mobilenet_v2").peak_ram_bytes == 4 * 96 * (112**2 + 56**2)


def test_padding_written_out_costs_the_same():
    built_in = counted(nn.Conv2d(3, 8, 3, padding=1), (1, 3, 8, 8))
    assert counted(nn.Sequential(nn.ZeroPad2d(1), nn.Conv2d(3, 8, 3)), (1, 3, 8, 8)) == built_in


def test_each_piece_of_work_is_in_one_row():
    report = ep.profile("zoo:addlight")
    for key in Cost.__struct_fields__:
        parts, total = [getattr(layer, key) for layer in report.layers], getattr(report.totals, key)
        assert set(parts) == {None} if total is None else sum(parts) == pytest.approx(total)
    assert list(report.to_frame()["name"]) == [layer["name"] for layer in report.to_dict()["layers"]]


def test_rows_name_the_module_that_does_the_work():
    model = Net(lambda m, x: m.fc(m.fc(x)).relu(), fc=AdderLinear(4, 4), spare=nn.Linear(2, 2))
    layers = rows(ep.profile(model, (3, 4)))
    assert list(layers) == ["fc", "(model)", "spare"]
    assert (layers["fc"].type, layers["fc"].output_shape, layers["fc"].adder_terms) == ("AdderLinear", (3, 4), 96)
    assert (layers["(model)"].compare, layers["spare"].params, layers["spare"].output_shape) == (12, 6, None)


def test_work_after_a_caught_error_is_in_the_row_that_caught_it():
    def forward(m, x):
        try:
            return m.strict(x)
        except ValueError:
            return x.exp()

    model = nn.Sequential(Net(forward, strict=nn.BatchNorm2d(8, affine=False)))
    assert {name: row.special for name, row in rows(ep.profile(model, (1, 8))).items()} == {"0": 8}


def test_an_operator_without_a_rule_is_listed():
    inner = Net(lambda m, x: torch.linalg.pinv(torch.linalg.pinv(x)))
    report = ep.profile(nn.Sequential(inner, nn.Linear(4, 2)), (1, 4))
    assert report.to_dict()["uncounted"] == [{"op": "aten::linalg_pinv", "layer": "0", "calls": 2}]
    assert report.totals.macs == 8


@pytest.mark.parametrize("copy", [lambda x: x, torch.clone, torch.Tensor.contiguous])
def test_a_copied_slice_or_expansion_is_still_a_view(copy):
    sliced = Net(lambda m, x: m.b(copy(m.a(x)[:, :2])), a=nn.Linear(10, 1000), b=nn.Linear(2, 500))
    assert counted(sliced, (2, 10)).peak_ram_bytes == 4 * 2 * (1000 + 500)
    expanded = Net(lambda m, x: copy(m.a(x).expand(100, -1)), a=nn.Linear(10, 20))
    assert counted(expanded, (1, 10)).peak_ram_bytes == 4 * (10 + 20)
