"""``width=`` against networks that were really built narrower."""

from functools import partial

import pytest
import torch
from torch import nn

import energy_profiler as ep
from energy_profiler.errors import ProfileError

SHAPE = (1, 3, 32, 32)


def unit(inputs, outputs, kernel=3, **options):
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False, **options)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


class Residual(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.stem, self.a, self.b = unit(3, c), unit(c, c), unit(c, 2 * c, stride=2)
        self.skip, self.head = unit(c, 2 * c, 1, stride=2), nn.Linear(2 * c, 10)

    def forward(self, x):
        x = self.stem(x)
        x = x + self.a(x)
        return self.head((self.b(x) + self.skip(x)).mean((2, 3)))


class Dense(nn.Module):
    """The input's three channels are among those that it joins."""

    def __init__(self, c):
        super().__init__()
        self.a, self.norm, self.b = unit(3, c), nn.BatchNorm2d(c + 3), unit(c + 3, c // 2)
        self.up, self.head = nn.ConvTranspose2d(c + 3 + c // 2, c, 2, 2), nn.Conv2d(c, 5, 1)

    def forward(self, x):
        x = torch.cat([x, self.a(x)], 1)
        return self.head(self.up(torch.cat([x, self.b(self.norm(x))], 1)))


class Excited(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.stem, self.depthwise, self.grouped = unit(3, c), unit(c, c, groups=c), unit(c, c, groups=2)
        self.squeeze, self.excite, self.head = nn.Linear(c, c // 4), nn.Linear(c // 4, c), nn.Conv2d(c, 7, 1)

    def forward(self, x):
        x = self.depthwise(self.stem(x))
        gate = self.excite(self.squeeze(x.mean((2, 3))).relu()).sigmoid()
        return self.head(self.grouped(x * gate[:, :, None, None].expand_as(x)))


class Denoiser(nn.Module):
    """What is added to the input keeps its channels."""

    def __init__(self, c):
        super().__init__()
        self.a, self.b, self.c, self.d = unit(3, c), unit(c, 3), unit(3, c), nn.Conv2d(c, 4, 1)

    def forward(self, x):
        return self.d(self.c(x + self.b(self.a(x))))


def flattened(c):
    layers = unit(3, c), nn.MaxPool2d(4), nn.Flatten(), nn.Linear(64 * c, 2 * c), nn.ReLU(), nn.Linear(2 * c, 16)
    return nn.Sequential(*layers, nn.Softmax(1))


@pytest.mark.parametrize("hw", ["45nm", "stm32h747", "rpi4"])
@pytest.mark.parametrize(("width", "channels"), [(0.5, 16), (0.75, 24)])
@pytest.mark.parametrize("build", [Residual, Dense, Excited, Denoiser, flattened])
def test_every_figure_is_that_of_the_narrower_network(build, width, channels, hw):
    ours, real = (
        ep.profile(build(32), SHAPE, hw=hw, what_if=f"width={width}"),
        ep.profile(build(channels), SHAPE, hw=hw),
    )
    assert ours.totals == real.totals
    assert ours.layers == real.layers


def test_mobilenet_v2_is_torchvisions_but_for_its_rounding_and_its_last_layer():
    models = pytest.importorskip("torchvision.models")
    real = models.MobileNetV2(width_mult=0.5, round_nearest=1)
    real.features[-1], real.classifier[1] = (
        type(real.features[-1])(160, 640, 1, activation_layer=nn.ReLU6),
        nn.Linear(640, 1000),
    )
    assert ep.profile(models.MobileNetV2(), SHAPE, what_if="width=.50").totals == ep.profile(real, SHAPE).totals


def test_channels_are_followed_through_permutes_and_concatenations():
    models = pytest.importorskip("torchvision.models")

    def convnext(c):
        return models.ConvNeXt([models.convnext.CNBlockConfig(*sizes) for sizes in ((c, 2 * c, 2), (2 * c, None, 1))])

    def densenet(c):
        return models.DenseNet(c // 2, (2, 3), c)

    for build in (convnext, densenet):
        assert ep.profile(build(48), SHAPE, what_if="width=0.5").totals == ep.profile(build(24), SHAPE).totals


@pytest.mark.parametrize(
    ("build", "shape", "why"),
    [
        (partial(nn.LSTM, 8, 8), (4, 1, 8), "is recurrent"),
        (partial(nn.TransformerEncoderLayer, 16, 2, 32), (4, 1, 16), "attention"),
        (lambda: nn.Sequential(unit(3, 18), unit(18, 18, groups=2), unit(18, 2)), SHAPE, "9 channels among its 2"),
    ],
)
def test_what_cannot_be_narrowed_is_refused(build, shape, why):
    with pytest.raises(ProfileError, match=f"cannot narrow layer .*{why}"):
        ep.profile(build(), shape, what_if="width=0.5")


@pytest.mark.parametrize("text", ["width", "width=0", "width=half", "width=-1", "width=nan", "width=0.5+width=0.25"])
def test_a_width_that_makes_no_sense_is_refused(text):
    with pytest.raises(ProfileError, match="width"):
        ep.profile(flattened(4), SHAPE, what_if=text)


def test_an_adder_network_narrows_as_its_multiplying_twin_does():
    adder, plain = (ep.profile(f"zoo:{name}", what_if="width=0.5") for name in ("addlight", "cnnlight"))
    assert {row.name: row.terms for row in adder.layers if row.terms} == {
        row.name: row.terms for row in plain.layers if row.terms
    }
