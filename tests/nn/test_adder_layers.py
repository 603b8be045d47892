import inspect
from itertools import product

import pytest
import torch
from torch import nn

from energy_profiler.nn import Adder2d, AdderLinear

GEOMETRIES = [
    {"kernel_size": 1},
    {"kernel_size": 3, "bias": False},
    {"kernel_size": (2, 3), "stride": (2, 1), "padding": (0, 2)},
    {"kernel_size": 3, "stride": 2, "padding": 1, "groups": 2},
    {"kernel_size": [3, 2], "dilation": (1, 3), "padding": "valid"},
    {"kernel_size": (2, 4), "dilation": (3, 1), "padding": "same"},
    {"kernel_size": 3, "out_channels": 8, "groups": 4},
    {"kernel_size": 3, "padding": (1, 2), "padding_mode": "reflect"},
    {"kernel_size": 2, "padding": "same", "padding_mode": "replicate"},
    {"kernel_size": 3, "padding": 1, "padding_mode": "circular"},
]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def randomised(layer):
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    return layer


@torch.no_grad()
def by_loops(layer, arguments, images):
    """A Conv2d with a single 1 in each filter picks out one tap, so torch decides all the geometry."""
    picker = nn.Conv2d(**{**arguments, "bias": False})
    total = 0
    for channel, row, column in product(*map(range, picker.weight.shape[1:])):
        picker.weight.zero_()[:, channel, row, column] = 1
        total = total - (picker(images) - layer.weight[:, channel, row, column, None, None]).abs()
    return total + layer.bias[:, None, None] if arguments.get("bias", True) else total


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("batch", [(2,), ()], ids=["batched", "unbatched"])
@pytest.mark.parametrize("geometry", GEOMETRIES, ids=str)
def test_adder2d_matches_loops(geometry, batch):
    arguments = {"in_channels": 4, "out_channels": 6, "dtype": torch.float64, **geometry}
    layer = randomised(Adder2d(**arguments))
    images = torch.randn(*batch, 4, 7, 8, dtype=torch.float64)
    torch.testing.assert_close(layer(images), by_loops(layer, arguments, images))


def test_adder2d_by_hand():
    layer = Adder2d(1, 1, (1, 2), padding=(0, 1), bias=False)
    layer.load_state_dict({"weight": torch.tensor([[[[1.0, -2.0]]]])})
    # The windows are (0, 3), (3, 5) and (5, 0).
    assert layer(torch.tensor([[[3.0, 5.0]]])).tolist() == [[[-(1 + 5), -(2 + 7), -(4 + 2)]]]


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("leading", [(), (2,), (2, 3), (0,)])
def test_adder_linear_matches_loops(leading, bias):
    layer = randomised(AdderLinear(5, 3, bias=bias))
    features = torch.randn(*leading, 5)
    expected = torch.empty(*leading, 3)
    for index, unit in product(product(*map(range, leading)), range(3)):
        pairs = zip(features[index].tolist(), layer.weight[unit].tolist(), strict=True)
        expected[index][unit] = (layer.bias[unit].item() if bias else 0) - sum(abs(x - w) for x, w in pairs)
    torch.testing.assert_close(layer(features), expected)


@pytest.mark.parametrize(
    ("adder", "stock", "arguments"), [(Adder2d, nn.Conv2d, (4, 6, 3)), (AdderLinear, nn.Linear, (4, 6))]
)
def test_stands_in_for_the_stock_layer_without_being_one(adder, stock, arguments):
    def defaults(layer):
        return [(name, slot.default) for name, slot in inspect.signature(layer).parameters.items()]

    def tensors(layer):
        state = layer(*arguments, device="meta", dtype=torch.float16).state_dict()
        return {name: (tensor.shape, tensor.dtype, tensor.device) for name, tensor in state.items()}

    assert defaults(adder) == defaults(stock)
    assert tensors(adder) == tensors(stock)
    assert not issubclass(adder, stock)


def test_empty_batch():
    assert Adder2d(4, 6, 3)(torch.zeros(0, 4, 5, 5)).shape == (0, 6, 3, 3)


@pytest.mark.parametrize(
    ("layer", "shape", "expected"),
    [
        # Sizes of 1 would broadcast against the weight without complaint.
        (Adder2d(4, 6, 1), (2, 1, 5, 5), "expected 4 channels"),
        (Adder2d(1, 6, 1), (2, 4, 5, 5), "expected 1 channels"),
        (Adder2d(4, 6, 1), (4, 5), "expected 4 channels"),
        (Adder2d(4, 6, 3, dilation=3), (4, 5, 5), "7 x 7 window is larger"),
        (AdderLinear(4, 6), (2, 1), "expected 4 features"),
        (AdderLinear(1, 6), (2, 4), "expected 1 features"),
        (AdderLinear(1, 6), (), "expected 1 features"),
    ],
)
def test_wrong_input_is_refused(layer, shape, expected):
    with pytest.raises(RuntimeError, match=expected):
        layer(torch.zeros(shape))


@pytest.mark.parametrize(
    "bad",
    [
        {"groups": 0},
        {"groups": 3},
        {"groups": 4},
        {"padding": "full"},
        {"padding": -1},
        {"padding": "same", "stride": 2},
        {"padding_mode": "mirror"},
        {"stride": 0},
        {"dilation": (1, 1, 1)},
    ],
    ids=str,
)
def test_wrong_argument_is_refused_by_name(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Adder2d(4, 6, 3, **bad)
