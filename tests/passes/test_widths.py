"""Declared widths and the multiplication-free what-ifs, against closed forms."""

import pytest
from nets import counted
from pytest import approx
from torch import nn

import energy_profiler as ep
from energy_profiler.cli.dispatch import run

TERMS = 64 * 32


def linear():
    return nn.Linear(64, 32, bias=False)


def three_layers():
    return nn.Sequential(nn.Linear(8, 64, bias=False), linear(), nn.Linear(32, 4, bias=False))


@pytest.mark.parametrize(
    ("bits", "kind", "bops", "flash", "pj"),
    [
        ("w8a8", "macs", 64, TERMS + 4 * 32, 0.2 + 0.1),
        ("w4a8", "macs", 32, TERMS // 2 + 4 * 32, 0.2 / 2 + 0.1),
        ("w4a4", "macs", 16, TERMS // 2 + 4 * 32, 0.05208 + 0.1),
        ("w6a6", "macs", 36, TERMS * 6 // 8 + 4 * 32, 0.2 * 36 / 64 + 0.1),
        ("w4", "macs", 128, TERMS // 2 + 4 * 32, 3.7 + 0.9),
        ("w16a16", "macs", 256, TERMS * 2, 1.1 + 0.4),
        ("Q8_0", "macs", 256, TERMS * 34 // 32, 3.7 + 0.9),
        ("w1", "accumulate_terms", 32, TERMS // 8, 0.9),
        ("w1.58a8", "accumulate_terms", 16, TERMS // 4, 0.1),
        ("w1a1", "binary_terms", 1, TERMS // 8, 0.0040625 + 0.9 / 32),  # the sign of each input is a comparison
    ],
)
def test_a_layer_at_each_width(bits, kind, bops, flash, pj):
    totals = counted(linear(), (1, 64), bits=bits)
    assert (getattr(totals, kind), totals.terms, totals.bops) == (TERMS, TERMS, TERMS * bops)
    assert (totals.flash_bytes, totals.compute_energy_j) == (flash, approx(TERMS * pj * 1e-12, rel=1e-9, abs=0))


def test_the_last_match_wins_and_a_parent_covers_its_children():
    model = nn.Sequential(three_layers())
    report = ep.profile(model, (1, 8), bits={"*": "w2a2", "0": "w4a8", "0.2": "w8a8"})
    assert [layer.bops // layer.macs for layer in report.layers] == [32, 32, 64]
    assert [layer.size_bytes for layer in report.layers] == [256, 1024, 128]


def test_activations_are_packed_in_ram():
    model = nn.Sequential(nn.Linear(1, 8000), nn.ReLU(), nn.Linear(8000, 1))
    assert counted(model, (1, 1), bits={"2": "w4a4"}).peak_ram_bytes == 4 + 8000 // 2


def test_a_lookup_table_is_a_weight():
    assert counted(nn.Embedding(100, 32), (1, 4), bits="q4_0").flash_bytes == 100 * 18


@pytest.mark.parametrize(
    ("what_if", "kind", "bits"),
    [("binary", "binary_terms", 1), ("ternary", "accumulate_terms", 2), ("shift", "shift_terms", 4)],
)
def test_a_what_if_spares_the_first_and_last_layers(what_if, kind, bits):
    totals = counted(three_layers(), (1, 8), what_if=what_if)
    assert (totals.macs, getattr(totals, kind), totals.flash_bytes) == (640, TERMS, 640 * 4 + TERMS * bits // 8)


@pytest.mark.parametrize("hw", ["stm32h747", "cc1010"])
def test_a_board_runs_the_nearest_layer_that_it_has_and_says_so(hw):
    binary, plain = (ep.profile(three_layers(), (1, 8), hw=hw, what_if=change) for change in ("binary", ()))
    assert (binary.totals.binary_terms, binary.totals.flash_bytes) == (TERMS, plain.totals.flash_bytes)
    assert binary.totals.latency_s >= plain.totals.latency_s
    assert "no binary layers, so they are stored and run as int8 ones" in " ".join(binary.cautions)


def test_a_report_shows_only_the_kinds_of_term_that_the_model_has():
    plain, shifting = (str(ep.profile(three_layers(), (1, 8), what_if=change)) for change in ((), "shift"))
    assert "2,048 shift terms" in shifting and "bit operations" in shifting
    assert not any(word in plain for word in ("shift", "binary", "adder", "bit operations"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"bits": "w0"}, "cannot read"), ({"bits": "q4_km"}, "q4_k_m"), ({"bits": {"haed": "w4"}}, "matches no layer"),
     ({"what_if": "binary+shift"}, "cannot be both")],
)  # fmt: skip
def test_bad_widths_are_refused(options, cause):
    with pytest.raises(ep.ProfileError, match=cause):
        ep.profile(three_layers(), (1, 8), **options)


def test_a_budget_takes_bits_and_bops(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text("from torch import nn\nnet = nn.Linear(64, 32)")
    config = '[tool.energy-profile]\nmodels = ["net.py:net"]\nbits = "w4a8"\nmax = {{ bops = {} }}'
    for most, status in ((TERMS * 32, 0), (TERMS * 32 - 1, 1)):
        (tmp_path / "pyproject.toml").write_text(config.format(most))
        assert run(["check"]) == status
