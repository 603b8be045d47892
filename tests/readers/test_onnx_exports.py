"""A network costs the same as a module and as a file from either of PyTorch's ONNX exporters."""

from collections import Counter

import pytest
import torch
from torch import nn
from torch.nn import functional

import energy_profiler as ep
from energy_profiler.zoo import addlight, cnnlight

pytestmark = pytest.mark.filterwarnings("ignore")


class Block(nn.Module):
    """Shifted, masked attention."""

    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(64), nn.Linear(64, 192), nn.Linear(64, 64)

    def forward(self, x):
        shifted = self.norm(x).roll((1, 2), (1, 2))
        q, k, v = self.qkv(shifted).reshape(1, 32, 3, 4, 16).permute(2, 0, 3, 1, 4).unbind(0)
        mixed = functional.scaled_dot_product_attention(q, k, v, attn_mask=x[0, :, 0][None] > 0)
        return x + functional.gelu(self.out(mixed.transpose(1, 2).reshape(1, 32, 64)))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(16, 32, batch_first=True, bidirectional=True), nn.Linear(64, 1)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


NETWORKS = {
    "cnn": (cnnlight, (1, 3, 112, 112)),
    "adder": (addlight, (1, 3, 112, 112)),
    "encoder": (
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), 2),
        (1, 32, 64),
    ),
    "attention": (Block, (1, 32, 64)),
    "lstm": (Recurrent, (1, 10, 16)),
}


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", NETWORKS)
def test_same_as_the_module(tmp_path, name, dynamo):
    if dynamo:
        pytest.importorskip("onnxscript")
    build, shape = NETWORKS[name]
    torch.manual_seed(0)
    model = build().eval()
    for parameter in model.parameters():
        nn.init.uniform_(parameter, 0.5, 1)  # exporters merge equal parameters and drop zero biases
    torch.onnx.export(model, (torch.randn(shape),), tmp_path / "model.onnx", dynamo=dynamo, verbose=False)
    live, read = ep.profile(model, shape), ep.profile(tmp_path / "model.onnx")

    def products(report):
        counts = Counter()
        for layer in report.layers:
            # MultiheadAttention never calls out_proj, so a file cannot name it.
            counts[layer.name.removesuffix(".out_proj"), "macs"] += layer.macs
            counts[layer.name, "adder_terms"] += layer.adder_terms
        return +counts

    assert not read.uncounted
    assert products(read) == products(live)
    assert read.totals.energy_j == pytest.approx(live.totals.energy_j, rel=0.01)
    assert read.totals.peak_ram_bytes == pytest.approx(live.totals.peak_ram_bytes, rel=0.01)


def test_masks_and_buffers_are_not_parameters(tmp_path):
    pytest.importorskip("onnxscript")

    class Causal(nn.Module):
        def __init__(self):
            super().__init__()
            self.project = nn.Linear(8, 8)
            self.register_buffer("mean", torch.rand(8))

        def forward(self, x):
            x = self.project(x - self.mean)
            return functional.scaled_dot_product_attention(x, x, x, is_causal=True)

    torch.onnx.export(Causal().eval(), (torch.randn(1, 1, 16, 8),), tmp_path / "model.onnx", verbose=False)
    assert ep.profile(tmp_path / "model.onnx").totals.params == 64 + 8
