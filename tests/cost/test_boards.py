"""Pricing on measured boards."""

import csv
import json
import statistics
import subprocess
import sys

import pytest
import torch
from folders import SHARED
from nets import Net
from pytest import approx
from torch import nn

import energy_profiler as ep
from energy_profiler.cost.models.board import MeasuredBoard
from energy_profiler.cost.workload import KINDS
from energy_profiler.hardware import load_hardware, shipped_ids
from energy_profiler.nn import Adder2d

MEASURED = SHARED / "measured"
BOARDS = [name for name in shipped_ids() if isinstance(load_hardware(name).model, MeasuredBoard)]


def board(tmp_path, extra="", **prices_ns):
    path = tmp_path / "board.toml"
    prices = "\n".join(f"{kind}_ns = {prices_ns.get(kind, 0)}" for kind in KINDS)
    path.write_text(f'dtype = "int8"\n{extra}\n[latency]\n{prices}\n')
    return path


# On 8 × 10 × 10: dense 3 × 3, depthwise, strided, pointwise, a pool and a linear layer.
NETWORK = nn.Sequential(
    *(nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3, groups=8), nn.Conv2d(8, 4, 2, 2), nn.Conv2d(4, 4, 1)),
    *(nn.MaxPool2d(3), nn.Flatten(), nn.Linear(4, 2)),
)
AMOUNTS = {
    "conv3x3_mac": 8 * 64 * 72,
    "depthwise_mac": 8 * 36 * 9,
    "conv_mac": 4 * 9 * 32,
    "pointwise_mac": 4 * 9 * 4 + 8,
    "patch_element": 64 * 72 + 9 * 32,
    "output_element": 512 + 288 + 36 + 36 + 2,
    "weight_element": 584 + 80 + 132 + 20 + 10,
    "fused_element": 512,
    "other_element": 36 + 4,
    "other_operation": 4 * 8,
    "spilled_byte": 800 + 512,  # only the first layer passes 1 KiB
    "operator": 6,
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_work_has_its_price(kind, tmp_path):
    path = board(tmp_path, "[capacity]\ncache_kib = 1\n[power]\nactive_mw = 50", **{kind: 2})
    report = ep.profile(NETWORK, (1, 8, 10, 10), hw=path)
    totals = report.totals
    assert totals.latency_s == approx(2e-9 * AMOUNTS[kind], abs=0, rel=1e-9)
    assert totals.energy_j == approx(0.05 * totals.latency_s, abs=0, rel=1e-9)
    assert (totals.compute_energy_j, totals.memory_energy_j, totals.cycles) == (None, None, None)
    assert sum(layer.latency_s for layer in report.layers) == approx(totals.latency_s, abs=0, rel=1e-9)


def test_no_power_gives_no_energy(tmp_path):
    assert ep.profile(NETWORK, (1, 8, 10, 10), hw=board(tmp_path, operator=1)).totals.energy_j is None


@pytest.mark.parametrize(
    ("settings", "ram"),
    [
        ("", 400 + 800),
        ("folds_padding = false", 576 + 800),
        ("overlap = 0.75\nscratch_kib = 1", 800 + 100 + 1024),
    ],
)
def test_the_runtime_decides_how_activations_lie(settings, ram, tmp_path):
    model = nn.Sequential(nn.ZeroPad2d(1), nn.Conv2d(4, 8, 3))
    report = ep.profile(model, (1, 4, 10, 10), hw=board(tmp_path, f"[activations]\n{settings}"))
    assert (report.totals.peak_ram_bytes, report.peak_layer) == (ram, "1")


# Each layer's kind of MAC, its terms on 16 × 32 × 32, and the cycles of the two inner loops by Arm's table.
ADDER_LAYERS = [
    ((16, 32, 3, 1, 1), "conv3x3_mac", 32 * 1024 * 144, 24 / 44),
    ((16, 32, 3, 2, 1), "conv_mac", 32 * 256 * 144, 24 / 44),
    ((16, 16, 5, 1, 2, 1, 16), "depthwise_mac", 16 * 1024 * 25, 9 / 12),
    ((16, 32, 1), "pointwise_mac", 32 * 1024 * 16, 24 / 44),
]


@pytest.mark.parametrize("hw", ["rp2040", "esp32-s3", "rpi4"])
@pytest.mark.parametrize("arguments", [case[0] for case in ADDER_LAYERS])
def test_without_a_core_an_adder_layer_takes_as_long_as_its_convolution(arguments, hw):
    adder, conv = (ep.profile(layer(*arguments), (1, 16, 32, 32), hw=hw) for layer in (Adder2d, nn.Conv2d))
    assert adder.totals.latency_s == approx(conv.totals.latency_s)
    assert [any("no saving" in text for text in report.cautions) for report in (adder, conv)] == [True, False]
    assert "latency_s" not in adder.revised_at


@pytest.mark.parametrize(("arguments", "kind", "terms", "ratio"), ADDER_LAYERS)
def test_a_core_makes_only_the_terms_cheaper(arguments, kind, terms, ratio, tmp_path):
    path = board(tmp_path, 'core = "cortex-m33"', **dict.fromkeys(KINDS, 1) | {kind: 3})
    adder, conv = (ep.profile(layer(*arguments), (1, 16, 32, 32), hw=path) for layer in (Adder2d, nn.Conv2d))
    assert (conv.totals.latency_s - adder.totals.latency_s) / (3e-9 * terms) == approx(1 - ratio, abs=0.025)
    assert "simulated on a Cortex-M4, not measured" in adder.cautions[0] and conv.cautions == ()


def test_the_simulated_kernels_are_for_int8(tmp_path):
    path = board(tmp_path, 'core = "cortex-m4"', pointwise_mac=1)
    path.write_text(path.read_text().replace("int8", "float32"))
    assert ep.profile(Adder2d(4, 8, 1), (1, 4, 5, 5), hw=path).totals.latency_s * 1e9 == approx(4 * 8 * 25)


@pytest.mark.parametrize("hw", [name for name in BOARDS if name.startswith("stm32")])
def test_an_adder_models_saving_on_a_cortex_m_comes_with_what_it_rests_on(hw):
    adder, plain = (ep.profile(model, hw=hw) for model in ("zoo:addlight", "zoo:cnnlight"))
    assert adder.totals.latency_s < 0.85 * plain.totals.latency_s
    assert all(words in adder.cautions[0] for words in ("does not ship", "not measured", "band is that of multiplying"))
    assert ("latency_s" in adder.revised_at, "latency_s" in plain.revised_at) == (True, False)


def test_naming_a_core_keeps_the_digest(tmp_path):
    named, unnamed = (load_hardware(board(tmp_path, line, operator=1)).digest for line in ('core = "cortex-m7"', ""))
    assert named == unnamed


def test_a_core_that_would_do_nothing_is_refused(tmp_path):
    with pytest.raises(ep.ProfileError, match=r"use one of .*cortex-m4, .*or leave it out"):
        load_hardware(board(tmp_path, 'core = "z80"'))
    (tmp_path / "chip.toml").write_text('core = "cortex-m4"\n[operations.float32]\nadd_pj = 1\nmul_pj = 2')
    with pytest.raises(ep.ProfileError, match=r"beside \[latency\] only"):
        load_hardware(tmp_path / "chip.toml")


def test_an_estimate_comes_with_its_band():
    report, accuracy = ep.profile("zoo:cnnlight", hw="stm32h747"), load_hardware("stm32h747").accuracy
    estimate, latency = report.latency_estimate, report.totals.latency_s
    assert (latency / estimate.low, estimate.high / latency) == approx((1 + accuracy.latency_band,) * 2)
    assert report.cautions == () and "likely" in str(report) and "Power was not measured" in str(report)


@pytest.mark.parametrize(
    ("model", "shape", "hw", "caution"),
    [
        ("zoo:cnnlight", (1, 3, 640, 640), "stm32h747", "outside the measured range"),
        ("zoo:cnnlight", (2, 3, 112, 112), "stm32h747", "batch of 2"),
        ("zoo:cnnlight", None, "esp32-s3", "single measurement"),
        (Net(lambda m, x: x @ x.mT), (1, 128, 128), "stm32h747", "attention"),
    ],
)
def test_a_model_outside_the_fit_is_told_so(model, shape, hw, caution):
    assert caution in " ".join(str(ep.profile(model, shape, hw=hw)).split())


def test_one_model_on_every_board(tmp_path):
    torch.save(nn.Sequential(nn.Conv2d(3, 64, 3)), tmp_path / "net.pt")
    command = [sys.executable, "-m", "energy_profiler", tmp_path / "net.pt", "--input", "1x3x96x96", "--hw", "all"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    rows = {line.split()[0]: line for line in lines if line}
    assert set(shipped_ids()) <= set(rows) and max(map(len, lines)) <= 80
    assert "NO RAM" in rows["rp2040"] and "yes" in rows["stm32h7a3"]  # it needs 579 KiB
    assert "NO RAM" in rows["stm32h747"]  # whose 1 MiB is in banks
    reports = json.loads(subprocess.run([*command, "--format", "json"], capture_output=True, check=True).stdout)
    assert [report["hardware"] for report in reports["reports"]] == shipped_ids()


@pytest.mark.parametrize("name", BOARDS)
def test_every_board_states_its_basis(name):
    profile = load_hardware(name)
    assert profile.runtime and profile.accuracy.latency_error and profile.accuracy.latency_band


@pytest.mark.skipif(not MEASURED.exists(), reason="needs the shared measurements")
def test_shipped_profiles_still_match_the_measurements():
    """A change to the counts that the fit rests on shows here. The errors to quote are the cross-validated ones."""
    with (MEASURED / "measurements.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["target"] in BOARDS]
    assert {row["target"] for row in rows} == set(BOARDS)
    errors = {}
    for row in (row for row in rows if ":" not in row["model"]):
        totals = ep.profile(MEASURED / row["model"], row["input"], hw=row["target"]).totals
        errors.setdefault(row["target"], []).append(abs(totals.latency_s * 1e3 / float(row["latency_ms"]) - 1))
    assert {target: median for target, each in errors.items() if (median := statistics.median(each)) > 0.12} == {}


@pytest.mark.parametrize(("rows", "fits"), [(1022, True), (1023, False)])
def test_without_flash_the_weights_take_ram(rows, fits):
    layer = nn.Linear(2**17, rows, bias=False, device="meta")  # half a MiB a row, and as much for the input
    assert ep.profile(layer, (1, 2**17), hw="rpi-zero2w").fits is fits
