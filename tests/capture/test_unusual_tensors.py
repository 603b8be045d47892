"""Sparse, complex and nested tensors, vmap and mixtures of experts."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from energy_profiler import profile

pytestmark = pytest.mark.filterwarnings("ignore:.*([Ss]parse|nested).*")


class Calls(nn.Module):
    def __init__(self, function, **held):
        super().__init__()
        self.function = function
        for name, item in held.items():
            setattr(self, name, item if isinstance(item, nn.Module) else nn.Parameter(item))

    def forward(self, *args):
        return self.function(self, *args)


def totals(model, *inputs):
    report = profile(model, inputs or None)
    assert not report.uncounted
    return report.totals


RING = sum(torch.eye(20).roll(k, 1) for k in (1, 2, 3))  # 60 entries


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize(
    ("function", "macs"),
    [
        (lambda _, a, x: a @ x, 60 * 4),
        (lambda _, a, x: torch.sparse.mm(a, x), 60 * 4),
        (lambda _, a, x: x.T @ a, 60 * 4),
        (lambda _, a, x: torch.sparse.addmm(x, a.t() * 2, x).relu(), 60 * 4),
        (lambda _, a, x: torch.mv(a, x[:, 0]), 60),
        (lambda _, a, x: torch.sparse.mm(a.to_sparse_coo(), a.to_sparse_coo()).to_dense(), 60 * 3),
        (lambda _, a, x: torch.sparse.sampled_addmm(a.to_sparse_csr(), x, x.T).values(), 60 * 4),
    ],
)
def test_a_sparse_product_has_a_term_for_each_entry(layout, function, macs):
    assert totals(Calls(function), RING.to_sparse(layout=layout), torch.randn(20, 4)).macs == macs


def test_a_sparse_matrix_made_from_edges():
    def spread(_, edges, x):
        return torch.sparse_coo_tensor(edges, torch.ones(edges.shape[1]), (20, 20)).coalesce() @ x

    assert totals(Calls(spread), RING.nonzero().T, torch.randn(20, 4)).macs == 60 * 4


def test_sparse_weights_take_their_entries_and_indices():
    found = totals(Calls(lambda m, x: torch.sparse.mm(m.w, x), w=RING.to_sparse()), torch.randn(20, 4))
    assert (found.macs, found.params, found.flash_bytes) == (60 * 4, 60, 60 * (4 + 2 * 8))


@pytest.mark.parametrize(
    ("layer", "shape", "terms"),
    [(nn.Linear(8, 16, dtype=torch.cfloat), (4, 8), 512), (nn.Conv1d(2, 3, 5, dtype=torch.cfloat), (1, 2, 9), 150)],
)
def test_a_complex_term_is_four_real_ones(layer, shape, terms):
    found = totals(layer, torch.randn(shape, dtype=torch.cfloat))
    assert (found.mul, found.add) == (4 * terms, 4 * terms)


def normalised(m, x):
    return F.layer_norm(m.layer(x).relu(), (16,), m.layer.bias, m.layer.bias)


def attention(m, x):
    heads = m.layer(x).reshape(2, -1, 2, 8)
    return F.scaled_dot_product_attention(*[heads.transpose(1, 2).contiguous()] * 3)


@pytest.mark.parametrize(
    ("layout", "function", "more"),
    [
        (torch.jagged, normalised, 0),
        (torch.strided, normalised, 0),
        (torch.strided, attention, 2 * 16 * (3 * 3 + 7 * 7)),
    ],
)
def test_nested_samples_count_at_their_own_lengths(layout, function, more):
    x = torch.nested.nested_tensor([torch.randn(3, 8), torch.randn(7, 8)], layout=layout)
    assert totals(Calls(function, layer=nn.Linear(8, 16)), x).macs == 10 * 8 * 16 + more


def chosen(m, x):
    return torch.bmm(x[:, None], m.w[x[:, :5].argmax(1)].mT)


@pytest.mark.parametrize(
    ("function", "macs"),
    [
        (lambda m, x: torch.vmap(lambda w: F.linear(x, w).relu())(m.w), 5 * 4 * 8 * 16),
        (lambda m, x: torch.vmap(torch.vmap(F.linear, (0, None)), (None, 0))(x, m.w), 5 * 4 * 8 * 16),
        (lambda m, x: torch.vmap(lambda w: F.linear(x.T @ x, w))(m.w), 8 * 4 * 8 + 5 * 8 * 8 * 16),
        (lambda m, x: torch.vmap(lambda row: m.w[0] @ row + m.w.sum(), in_dims=1)(x.T), 4 * 8 * 16),
        (chosen, 4 * 8 * 16),
    ],
)
def test_members_and_experts_live_and_exported(tmp_path, function, macs):
    model, x = Calls(function, w=torch.randn(5, 16, 8)), torch.randn(4, 8)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "m.pt2")
    assert totals(model, x).macs == totals(tmp_path / "m.pt2").macs == macs


def test_a_dynamic_4_bit_product_reads_int8_data_and_a_scale_for_each_block():
    packed = torch._dyn_quant_pack_4bit_weight(torch.ones(16, 32).byte(), torch.ones(16, 1), None, 64, 64, 16)
    found = totals(Calls(lambda m, x: torch._dyn_quant_matmul_4bit(x, m.w, 64, 64, 16), w=packed), torch.ones(3, 64))
    assert (found.macs, found.bops, found.flash_bytes) == (3 * 1024, 3 * 1024 * 4 * 8, 512 + 16 * 4)


def test_a_grouped_product_reads_the_chosen_experts(tmp_path):
    weights = torch.randn(5, 16, 8, dtype=torch.bfloat16)
    model = Calls(lambda m, x, ends: torch._grouped_mm(x, m.w.mT, ends), w=weights)
    inputs = torch.randn(2, 8, dtype=torch.bfloat16), torch.tensor([0, 1, 1, 2, 2], dtype=torch.int32)
    torch.export.save(torch.export.export(model, inputs), tmp_path / "m.pt2")
    for found in (totals(model, *inputs), totals(tmp_path / "m.pt2")):
        assert (found.macs, found.params) == (2 * 8 * 16, weights.numel())
