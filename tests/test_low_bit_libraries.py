"""Spiking and quantised layers as their libraries' users build them. Each test skips without its library."""

import copy
import os

import pytest
import torch
from torch import nn

import energy_profiler as ep

pytestmark = pytest.mark.filterwarnings("ignore")
STEPS, FIRST, SECOND = 5, 20 * 16, 16 * 4
SQUARE = 256 * 256


@pytest.fixture(autouse=True)
def seeded_and_offline(monkeypatch):
    monkeypatch.setitem(os.environ, "HF_HUB_OFFLINE", "1")  # bitsandbytes looks there for kernels
    torch.manual_seed(0)


def whole(model, inputs=None, **options):
    report = ep.profile(model, inputs, **options)
    assert not report.doubts and not report.uncounted
    return report


def rates(report):
    return {layer.name: layer.firing_rate for layer in report.layers if layer.firing_rate is not None}


def currents():
    return torch.rand(6, STEPS, 20) * 6 * (torch.rand(6, STEPS, 20) < 0.6)


class TimeLoop(nn.Module):
    def __init__(self, neuron):
        super().__init__()
        self.fc1, self.lif1, self.fc2, self.lif2 = nn.Linear(20, 16), neuron(), nn.Linear(16, 4), neuron()

    def forward(self, x):
        states = [neuron.reset_mem() for neuron in (self.lif1, self.lif2)]
        first, second = ([state] if isinstance(state, torch.Tensor) else state for state in states)
        hidden, outputs = [], []
        for step in x.unbind(1):
            spikes, *first = self.lif1(self.fc1(step), *first)
            output, *second = self.lif2(self.fc2(spikes), *second)
            hidden.append(spikes)
            outputs.append(output)
        return torch.stack(outputs, 1), torch.stack(hidden, 1)


@pytest.mark.parametrize(("neuron", "settings"), [("Leaky", {}), ("Synaptic", {"alpha": 0.8})])
def test_snntorch_in_a_time_loop(neuron, settings):
    snn = pytest.importorskip("snntorch")
    model, data = TimeLoop(lambda: getattr(snn, neuron)(beta=0.9, **settings)), currents()
    report = whole(model, data=data)
    outputs, hidden = model(data)
    assert (report.totals.macs, report.totals.accumulate_terms) == (STEPS * FIRST, STEPS * SECOND)
    assert report.totals.effective_accumulates == pytest.approx(hidden.sum().item() * 4 / 6) and hidden.any()
    assert rates(report) == pytest.approx({"lif1": hidden.mean().item(), "lif2": outputs.mean().item()})


def hidden_state_net(snn, *first):
    return nn.Sequential(
        *first,
        nn.Linear(20, 16),
        snn.Leaky(0.9, init_hidden=True),
        nn.Linear(16, 4),
        snn.Leaky(0.9, init_hidden=True, output=True),
    )


def test_snntorch_with_hidden_state_costs_what_a_later_step_does():
    model = hidden_state_net(pytest.importorskip("snntorch"))
    fresh = whole(model, (1, 20))
    data = currents()[:, 0]
    measured = rates(whole(model, data=data))["1"]
    assert measured == pytest.approx((model[0](data) > 1).float().mean().item())
    with torch.no_grad():
        model(torch.ones(1, 20))
    assert fresh.totals == whole(model, (1, 20)).totals
    assert (fresh.totals.macs, fresh.totals.accumulate_terms) == (FIRST, SECOND)


class Unrolled(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x):
        from snntorch import utils

        utils.reset(self.net)
        return torch.stack([self.net(step)[0] for step in x.unbind(1)], 1)


def neurobench_counts(model, data):
    from neurobench.benchmarks import Benchmark
    from neurobench.metrics.workload import SynapticOperations

    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(data, torch.zeros(len(data))), 3)
    counts = Benchmark(model, loader, [], [], [[], [SynapticOperations]]).run(quiet=True)["SynapticOperations"]
    return pytest.approx((counts["Effective_MACs"], counts["Effective_ACs"]))


@pytest.mark.parametrize("are_spikes", [False, True])
def test_a_spiking_network_equals_neurobench(are_spikes):
    snn, models = pytest.importorskip("snntorch"), pytest.importorskip("neurobench.models")
    net = hidden_state_net(snn, nn.Conv2d(2, 5, 3, 2, 1), snn.Leaky(0.9, init_hidden=True), nn.Flatten())
    with torch.no_grad():
        for weight in (net[0].weight, net[3].weight, net[5].weight):
            weight.mul_(5 * (torch.rand_like(weight) < 0.7))
    data = torch.rand(6, STEPS, 2, 4, 4) * (torch.rand(6, STEPS, 2, 4, 4) < 0.5)
    data = data.bool() if are_spikes else data
    totals = whole(Unrolled(net), data=data).totals
    assert totals.effective_accumulates > 0 and (totals.effective_macs == 0) == are_spikes
    expected = neurobench_counts(models.SNNTorchModel(net), data.float())
    assert (totals.effective_macs, totals.effective_accumulates) == expected


def test_a_pruned_network_equals_neurobench():
    models = pytest.importorskip("neurobench.models")
    net = nn.Sequential(nn.Conv2d(4, 6, 3, padding=1, groups=2), nn.ReLU(), nn.Flatten(), nn.Linear(150, 3))
    with torch.no_grad():
        for weight in net.parameters():
            weight.mul_(torch.rand_like(weight) < 0.5)
    totals = whole(net, data=(data := torch.randn(6, 4, 5, 5).relu())).totals
    assert (totals.effective_macs, totals.effective_accumulates) == neurobench_counts(models.TorchModel(net), data)


@pytest.mark.parametrize(("mode", "steps"), [("s", 1), ("m", STEPS)])
def test_spikingjelly(mode, steps):
    pytest.importorskip("spikingjelly.activation_based.neuron")
    from spikingjelly.activation_based import functional, layer, neuron

    model = nn.Sequential(layer.Linear(20, 16), neuron.LIFNode(), layer.Linear(16, 4), neuron.IFNode())
    functional.set_step_mode(model, mode)
    data = 2 * (currents() if mode == "m" else currents()[:, 0])
    report = whole(model, (STEPS, 1, 20) if mode == "m" else None, data=data)
    assert model[1].v == 0
    hidden = model[:2](data.transpose(0, 1) if mode == "m" else data)
    assert (report.totals.macs, report.totals.accumulate_terms) == (steps * FIRST, steps * SECOND)
    assert report.totals.effective_accumulates == pytest.approx(hidden.sum().item() * 4 / 6) and hidden.any()
    assert rates(report)["1"] == pytest.approx(hidden.mean().item())


def test_brevitas_at_four_bits():
    quant = pytest.importorskip("brevitas.nn")
    model = nn.Sequential(
        quant.QuantIdentity(bit_width=4, return_quant_tensor=True),
        quant.QuantLinear(20, 16, False, weight_bit_width=4),
        quant.QuantReLU(bit_width=3),
        quant.QuantLinear(16, 4, False, weight_bit_width=8),
    )
    totals = whole(model, (1, 20)).totals
    assert (totals.macs, totals.bops) == (FIRST + SECOND, FIRST * 4 * 4 + SECOND * 3 * 8)


def test_brevitas_binary_and_ternary():
    quant = pytest.importorskip("brevitas.nn")
    from brevitas import quant as kinds

    model = nn.Sequential(
        quant.QuantIdentity(kinds.SignedBinaryActPerTensorConst),
        quant.QuantLinear(20, 16, False, kinds.SignedBinaryWeightPerTensorConst),
        quant.QuantLinear(16, 4, False, kinds.SignedTernaryWeightPerTensorConst),
    )
    totals = whole(model, (1, 20)).totals
    assert (totals.macs, totals.binary_terms, totals.accumulate_terms) == (0, FIRST, SECOND)


@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize("is_calibrated", [False, True])
def test_fake_quantisation_costs_what_the_converted_model_does(is_fused, is_calibrated):
    ao = pytest.importorskip("torch.ao.quantization")
    model = nn.Sequential(ao.QuantStub(), nn.Linear(256, 256, bias=False), ao.DeQuantStub())
    model.qconfig = ao.get_default_qat_qconfig("qnnpack" if is_fused else "x86", version=int(is_fused))
    ao.prepare_qat(model, inplace=True)
    if is_calibrated:
        model(torch.randn(4, 256))
    before = copy.deepcopy(model.state_dict())
    totals = whole(model, data=torch.rand(2, 256) + 1).totals
    activation_bits = 8 if is_fused else 7  # x86 reduces the range
    assert (totals.macs, totals.bops, totals.size_bytes) == (SQUARE, SQUARE * 8 * activation_bits, SQUARE)
    assert totals.effective_macs > 0.9 * SQUARE
    torch.testing.assert_close(model.state_dict(), before)


@pytest.mark.parametrize(
    ("config", "weight_bits", "input_bits", "scale_bytes"),
    [
        (lambda q: q.Int8WeightOnlyConfig(), 8, 32, 256 * 4),
        (lambda q: q.Int8DynamicActivationInt8WeightConfig(), 8, 8, 256 * 4),
        (lambda q: q.IntxWeightOnlyConfig(torch.int4, q.PerGroup(32)), 4, 32, SQUARE // 32 * 5),
        (lambda q: q.Int8DynamicActivationIntxWeightConfig(torch.int4, q.PerGroup(32)), 4, 8, SQUARE // 32 * 5),
    ],
)
def test_torchao(config, weight_bits, input_bits, scale_bytes):
    quantization = pytest.importorskip("torchao.quantization")
    model = nn.Sequential(nn.Linear(256, 256, bias=False))
    quantization.quantize_(model, config(quantization))
    totals = whole(model, data=torch.randn(2, 256)).totals
    assert (totals.macs, totals.params, totals.size_bytes) == (SQUARE, SQUARE, SQUARE * weight_bits // 8)
    assert totals.bops == SQUARE * weight_bits * input_bits
    assert scale_bytes <= totals.flash_bytes - totals.size_bytes <= 2 * scale_bytes  # zero points may be read too


def test_a_packed_table_stays_packed():
    quantization = pytest.importorskip("torchao.quantization")
    model = nn.Sequential(nn.Embedding(256, 256))
    config = quantization.IntxWeightOnlyConfig(torch.int4, quantization.PerGroup(32))
    quantization.quantize_(model, config, lambda layer, _: isinstance(layer, nn.Embedding))
    assert whole(model, (1, 4)).totals.flash_bytes == SQUARE // 2 + SQUARE // 32 * 5


def test_pytorchs_own_int4_kernel():
    class Packed(nn.Module):
        def __init__(self):
            super().__init__()
            self.codes = torch._convert_weight_to_int4pack_for_cpu(torch.ones(256, 256, dtype=torch.int32), 1)
            self.scales = torch.ones(8, 256, 2)

        def forward(self, x):
            return torch._weight_int4pack_mm_for_cpu(x, self.codes, 32, self.scales)

    totals = whole(Packed(), (1, 256)).totals
    assert (totals.macs, totals.bops, totals.flash_bytes) == (SQUARE, SQUARE * 4 * 32, SQUARE // 2 + 8 * 256 * 2 * 4)


@pytest.mark.parametrize(
    ("layer", "settings", "bits", "input_bits", "scale_bytes"),
    [
        ("Linear4bit", {"compress_statistics": False}, 4, 32, SQUARE // 64 * 4),
        ("Linear4bit", {"quant_type": "nf4"}, 4, 32, SQUARE // 64 + 4 * 4 + 256 * 4),
        ("Linear8bitLt", {"has_fp16_weights": False}, 8, 8, 256 * 4),
        ("Linear8bitLt", {"has_fp16_weights": False, "threshold": 6.0}, 8, 8, 256 * 4),
    ],
)
def test_bitsandbytes(layer, settings, bits, input_bits, scale_bytes):
    bnb = pytest.importorskip("bitsandbytes")
    model = getattr(bnb.nn, layer)(256, 256, bias=False, **settings).to("cpu").eval()
    twin, data = copy.deepcopy(model), torch.randn(2, 256)
    totals = whole(model, data=data).totals
    assert (totals.macs, totals.params, totals.size_bytes) == (SQUARE, SQUARE, SQUARE * bits // 8)
    assert (totals.bops, totals.flash_bytes) == (SQUARE * bits * input_bits, totals.size_bytes + scale_bytes)
    assert torch.equal(model(data), twin(data))


@pytest.mark.parametrize("kind", ["packed", "online", "offline"])
def test_bitnet(kind):
    bitnet = pytest.importorskip("transformers.integrations.bitnet")
    if kind == "packed":
        model = bitnet.BitLinear(256, 256, False, dtype=torch.float32)
    else:
        model = bitnet.AutoBitLinear(256, 256, False, online_quant=kind == "online")
    totals = whole(model, (1, 256)).totals
    assert (totals.params, totals.size_bytes) == (SQUARE, SQUARE // 4)
    assert (totals.macs, totals.accumulate_terms, totals.bops) == (0, SQUARE, SQUARE * 2 * 8)
