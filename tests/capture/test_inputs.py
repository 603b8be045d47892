import subprocess
import sys

import pytest
import torch
from nets import Net, counted
from torch import nn

import energy_profiler as ep
from energy_profiler.ir.inputs import Input, parse_input


@pytest.mark.parametrize(
    "text", ["1x3x8x8", "1,3,8,8", "[1, 3, 8, 8]", "(1, 3, 8, 8,)", " 1 × 3 × 8 × 8 ", "1X3X8X8", "1 3 8 8"]
)
def test_shapes_as_people_type_them(text):
    assert parse_input(text) == Input((1, 3, 8, 8))


def test_a_name_and_a_dtype():
    assert parse_input("ids=[1, 16]:torch.long") == Input((1, 16), "int64", name="ids")


@pytest.mark.parametrize("text", ["", "1x3x", "1x-3", "0x3", "1.5x3", "axb", "1x3:float99", "9" * 30])
def test_bad_shapes(text):
    with pytest.raises(ep.ProfileError, match="input"):
        parse_input(text)


@pytest.mark.parametrize(
    "inputs", [(3, 4), [3, 4], torch.Size([3, 4]), "3x4", torch.ones(3, 4), (torch.ones(3, 4),), [(3, 4)]]
)
def test_every_way_to_give_one_input(inputs):
    report = ep.profile(nn.Linear(4, 2), inputs)
    assert (report.inputs, report.totals.macs) == ([Input((3, 4), "float32", "given")], 24)


def test_several_and_named_inputs():
    model = Net(lambda m, left, right: left @ right)
    assert counted(model, [(2, 3), (3, 5)]).macs == counted(model, ["right=3x5", "left=2x3"]).macs == 30


def classifier(features, *body):
    return nn.Sequential(*body, nn.Flatten(), nn.Linear(features, 10))


@pytest.mark.parametrize(
    ("model", "shape", "source"),
    [
        (nn.Sequential(nn.Linear(20, 4), nn.ReLU()), (1, 20), "solved"),
        (classifier(4 * 35 * 35, nn.Conv2d(2, 4, 3)), (1, 2, 37, 37), "solved"),
        (classifier(4 * 7 * 7, nn.Conv2d(1, 4, 3, padding=1), nn.MaxPool2d(4)), (1, 1, 28, 28), "solved"),
        (
            Net(lambda m, x: m.fc(m.conv(x).view(-1, 4 * 784)), conv=nn.Conv2d(3, 4, 1), fc=nn.Linear(4 * 784, 2)),
            (1, 3, 28, 28),
            "solved",
        ),
        (classifier(4, nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1)), (1, 3, 224, 224), "assumed"),
    ],
)
def test_the_size_is_found_without_being_given(model, shape, source):
    assert ep.profile(model).inputs == [Input(shape, "float32", source)]


def test_an_assumed_size_comes_with_others():
    report = ep.profile(nn.Conv2d(3, 4, 1))
    assert {other.shape: other.totals.macs for other in report.other_sizes} == {
        (1, 3, s, s): 12 * s * s for s in (96, 128, 320)
    }


@pytest.mark.parametrize("model", [nn.ReLU(), nn.LSTM(4, 4), nn.Embedding(9, 4), nn.TransformerEncoderLayer(8, 2)])
def test_anything_else_asks(model):
    with pytest.raises(ep.ProfileError, match="--input"):
        ep.profile(model)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((1, 1, 8, 8), r"layer '0' \(Conv2d\).*takes 3 channels, but got 1"),
        ((1, 3, 2, 2), r"layer '0' \(Conv2d\).*too small"),
        ((1, 3, 9, 9), r"layer '2' \(Linear\).*takes 144 features, but got 196"),
    ],
)
def test_a_rejected_shape_names_the_layer(shape, message):
    with pytest.raises(ep.ProfileError, match=message):
        ep.profile(classifier(144, nn.Conv2d(3, 4, 3)), shape)


def test_importing_the_package_is_light():
    code = "import sys, energy_profiler; assert not {'torch', 'pandas', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
