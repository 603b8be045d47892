"""Energy has no cliffs: not in a model's size, its batch, or the length of an elementwise chain."""

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from nets import Net, counted
from pytest import approx
from torch import nn

import energy_profiler as ep
from energy_profiler.cli.dispatch import run
from energy_profiler.render import render

QUICK = settings(max_examples=25, derandomize=True, deadline=None, database=None)
CHIPS = st.sampled_from(["45nm", "7nm"])
DRAM_J_PER_FLOAT = 1300e-12 / 2


@QUICK
@given(CHIPS, st.integers(1, 3000), st.integers(1, 3000), st.integers(1, 600))
@example("45nm", 512, 512, 1)
@example("45nm", 512, 512, 256)
def test_one_more_feature_costs_more_but_no_more_than_its_bytes_in_dram(hw, inputs, outputs, rows):
    with torch.device("meta"):
        layers = [nn.Linear(inputs, outputs + more, bias=False) for more in (0, 1)]
    small, large = (counted(layer, (1, rows, inputs), hw=hw).memory_energy_j for layer in layers)
    assert 0 < large - small <= (inputs + rows) * DRAM_J_PER_FLOAT * (1 + 1e-6)


def encoder(batch_first):
    return nn.TransformerEncoderLayer(64, 4, 256, batch_first=batch_first)


BATCHED = {
    "images": (lambda: nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.MaxPool2d(2)), lambda b, n: (b, 3, n, n)),
    "vectors": (lambda: nn.Linear(4096, 16), lambda b, n: (b, 4096)),
    "tokens": (lambda: encoder(True), lambda b, n: (b, n, 64)),
    "tokens first": (lambda: encoder(False), lambda b, n: (n, b, 64)),
    "steps": (lambda: nn.GRU(64, 64, batch_first=True), lambda b, n: (b, n, 64)),
    "steps first": (lambda: nn.GRU(64, 64), lambda b, n: (n, b, 64)),
}


@pytest.mark.parametrize("kind", BATCHED)
@settings(QUICK, max_examples=8)
@given(hw=CHIPS, batch=st.integers(1, 100), more=st.integers(1, 100), size=st.integers(4, 200))
def test_a_sample_never_costs_more_in_a_larger_batch(kind, hw, batch, more, size):
    make, shape = BATCHED[kind]
    small, large = (ep.profile(make(), shape(samples, size), hw=hw) for samples in (batch, batch + more))
    assert (small.batch, large.batch) == (batch, batch + more)
    assert large.totals.energy_j / large.batch <= small.totals.energy_j / batch * (1 + 1e-9)


@pytest.mark.parametrize(
    ("model", "shape"), [(nn.Conv2d(3, 16, 3), (3, 99, 99)), (nn.GRU(64, 64), (500, 64)), (encoder(True), (500, 64))]
)
def test_channels_and_steps_are_no_batch(model, shape):
    assert ep.profile(model, shape).batch == 1


WIRED = {
    "flat steps": (lambda s, x: s.layer(x.view(-1, 16, 64)), nn.GRU(64, 8, batch_first=True), lambda b: [(b, 1024)]),
    "flat tokens": (lambda s, x: s.layer(x.view(-1, 16, 64)), encoder(True), lambda b: [(b, 1024)]),
    "a class token": (lambda s, x: s.layer(torch.cat([x[:, :1], x], 1)), encoder(True), lambda b: [(b, 15, 64)]),
    "cross attention": (
        lambda s, x, y: s.layer(x, y, y),
        nn.MultiheadAttention(64, 4),
        lambda b: [(12, b, 64), (40, b, 64)],
    ),
    "frames first": (lambda s, x: s.layer(x.permute(1, 2, 0)), nn.Conv1d(64, 8, 3), lambda b: [(100, b, 64)]),
    "a scalar first": (lambda s, t, x: s.layer(x) * t, nn.Conv2d(3, 8, 3), lambda b: [(1,), (b, 3, 64, 64)]),
    "a shared matrix first": (lambda s, a, x: a @ s.layer(x), nn.Linear(64, 8), lambda b: [(50, 50), (b, 50, 64)]),
}


@pytest.mark.parametrize("kind", WIRED)
def test_the_batch_is_found_wherever_it_lies_and_whatever_else_is_as_long(kind):
    forward, layer, shapes = WIRED[kind]
    for batch in (1, 3, 16):
        assert ep.profile(Net(forward, layer=layer), tuple(map(torch.zeros, shapes(batch)))).batch == batch


@pytest.mark.parametrize("form", ["table", "md", "html", "latex"])
@pytest.mark.parametrize("command", [["sweep"], ["check", "--max", "energy=1J"]])
def test_a_sweep_and_a_check_of_a_batch_say_so(command, form, tmp_path):
    ep.save_graph(nn.Linear(8, 8), graph := tmp_path / "model.graph", (64, 8))
    assert run([*command, str(graph), "--format", form, "-o", str(tmp_path / "out")]) == 0
    assert "all 64 samples" in (tmp_path / "out").read_text()


def test_figures_for_a_batch_say_so():
    reports = [ep.profile(nn.Linear(8, width), (64, 8)) for width in (8, 4)]
    assert "all 64 samples" in str(reports[0]) and "all 64 samples" in render(reports[:1], "html")
    assert "Per batch of 64" in render(reports, "md", compare=True)
    assert "Per inference" not in render(reports, "md", compare=True)


def chain(x, length):
    for _ in range(length):
        x = x.tanh()
    return x


def polynomial(x, length):
    y = x * 2
    for _ in range(length):
        y = y * x + 1
    return y


@QUICK
@given(st.sampled_from([chain, polynomial]), st.integers(1, 300), st.booleans())
def test_an_elementwise_chain_moves_the_same_bytes_at_any_length(steps, length, after_a_layer):
    first = nn.Linear(64, 64) if after_a_layer else nn.ReLU()
    model = nn.Sequential(first, Net(lambda self, x: steps(x, length)))
    long, short = (counted(each, (1, 100, 64)) for each in (model, first))
    assert long.memory_energy_j == approx(short.memory_energy_j, rel=1e-9, abs=0)
    assert long.peak_ram_bytes == short.peak_ram_bytes
