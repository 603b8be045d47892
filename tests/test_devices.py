"""Models on the meta device, on a simulated accelerator and, where there is one, on a CUDA GPU."""

import copy
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from nets import Net, counted
from torch import nn

import energy_profiler as ep
from energy_profiler.capture import real
from energy_profiler.nn import Adder2d

# The simulated device becomes the accelerator of the whole process, so it gets a process of its own.
SIMULATING = "SIMULATE_ACCELERATOR" in os.environ
if SIMULATING:
    import accelerator  # noqa: F401


@pytest.fixture(params=["sim"] if SIMULATING else ["meta", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return torch.empty(0, device=request.param).device


@pytest.fixture
def gpu(device):
    if device.type == "meta":
        pytest.skip("the meta device holds no data")
    return device


@pytest.mark.skipif(SIMULATING, reason="this is that process")
def test_all_of_these_on_the_simulated_accelerator():
    command = [sys.executable, "-m", "pytest", __file__, "-p", "no:cacheprovider"]
    # DataParallel would move the model to a real GPU, if it saw one.
    environment = os.environ | {"SIMULATE_ACCELERATOR": "1", "CUDA_VISIBLE_DEVICES": ""}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def test_the_device_keeps_apart_from_the_cpu(gpu):
    x = torch.ones(2, 2, device=gpu)
    assert (x @ x * torch.tensor(3)).tolist() == [[6, 6], [6, 6]]
    for mix in (torch.add, torch.mm, F.linear):
        with pytest.raises(RuntimeError, match="same device"):
            mix(x, torch.ones(2, 2))
    with pytest.raises(TypeError, match="numpy"):
        x.numpy()


def condition(model, device):
    """Which tensors the model holds, where they are and what is in them, and the device's random state."""
    held = [*model.parameters(), *model.buffers(), *getattr(model, "kept", ())]
    attributes = [(sorted(vars(module)), module.training) for module in model.modules()]
    places = [(id(item), item.device, item.shape, item.data_ptr()) for item in held]
    if device.type == "meta":
        return attributes, places
    random_state = torch.get_device_module(device).get_rng_state(device)
    return attributes, places, [item.tolist() for item in (*held, random_state)]


def dense(forward, device):
    model = Net(forward, fc=nn.Linear(8, 4), norm=nn.BatchNorm1d(4), device=device)
    model.register_buffer("steps", torch.zeros(()))
    model.register_buffer("average", torch.zeros(4))
    model.register_buffer("mask", torch.tensor([True, False, True, True]))
    model.register_buffer("order", torch.arange(8).flip(0))
    model.kept = [torch.zeros(4, device=device)]
    return model.to(device)


def writes_to_buffers(m, x):
    y = m.fc(x)
    m.steps += 1
    m.average.mul_(0.9).add_(y.detach().mean(0), alpha=0.1)
    m.order[:2] = 0
    m.kept[0] += 1
    return y + m.kept[0]


def rewrites_weights(m, x):
    m.fc.bias.data.clamp_(-0.01, 0.01)
    m.fc.weight.data = m.fc.weight.data.sign()
    return m.fc(x)


def caches(m, x):
    if not hasattr(m, "table") or m.table.device != x.device:
        m.table = torch.arange(4, device=m.device).sin()
    return m.fc(x) + m.table


def draws(m, x):
    m.average.normal_()
    return F.dropout(m.fc(x + torch.randn(8, device=m.device) + torch.rand_like(m.fc.weight)[0]), training=True)


def seeds(m, x):
    torch.manual_seed(7)
    return m.fc(x)


def checks_devices(m, x):
    assert x.device == m.fc.weight.device
    return m.fc(x)


# Each runs the dense layer once.
HABITS = {
    "to_weights": lambda m, x: m.fc(x.to(m.fc.weight.device)),
    "to_device": lambda m, x: m.fc(x.to(m.device, non_blocking=True)),
    "to_by_method": lambda m, x: m.fc(getattr(x, m.device.type, x.clone)()),  # x.cuda()
    "type_as": lambda m, x: m.fc(x.type_as(m.fc.weight).to(m.average)),
    "zeros_beside_input": lambda m, x: m.fc(x + torch.zeros(8, device=x.device)),
    "zeros_on_device": lambda m, x: m.fc(x + torch.zeros(8, device=m.device) + m.fc.weight.new_zeros(8)),
    "literal": lambda m, x: m.fc(x) * torch.tensor([1.0, 2, 3, 4], device=m.device),
    "to_cpu": lambda m, x: m.fc(x).cpu() + m.average.cpu(),
    "item": lambda m, x: m.fc(x) * (x.max().item() + m.steps.item()),
    "numpy": lambda m, x: m.fc(x) * float(m.average.cpu().numpy().sum() + len(m.order.tolist())),
    "masks": lambda m, x: m.fc(x[:, m.order]).masked_fill(m.mask, 0),
    "batch_norm": lambda m, x: m.norm.train()(m.fc(x)),
} | {f.__name__: f for f in (writes_to_buffers, rewrites_weights, caches, draws, seeds, checks_devices)}


@pytest.mark.parametrize("needs_values", [False, True])
@pytest.mark.parametrize("habit", HABITS)
def test_habits_count_as_on_the_cpu_and_change_nothing(device, habit, needs_values):
    def forward(m, x):
        y = HABITS[habit](m, x)
        return y[y == y] if needs_values else y

    on_cpu = counted(dense(forward, torch.device("cpu")), (2, 8))
    model, x = dense(forward, device), torch.randn(2, 8, device=device)
    before = condition(model, device)
    # Weights that are replaced by their signs need no multiplication.
    assert (on_cpu.accumulate_terms if habit == "rewrites_weights" else on_cpu.macs) == 2 * 8 * 4
    assert counted(model, x) == counted(model, (2, 8)) == on_cpu
    assert condition(model, device) == before


@pytest.mark.parametrize("habit", HABITS)
def test_fvcore_recounts_and_changes_nothing(device, habit):
    pytest.importorskip("fvcore")
    model = dense(HABITS[habit], device)
    before = condition(model, device)
    check = ep.profile(model, (2, 8), verify=True).verification
    assert check.failure is None
    assert [layer.fvcore for layer in check.layers if layer.name == "fc"] == [2 * 8 * 4]
    assert condition(model, device) == before


@pytest.mark.parametrize("habit", HABITS)
def test_it_trains_afterwards(gpu, habit):
    model, x = dense(HABITS[habit], gpu), torch.randn(2, 8, device=gpu)
    counted(model, x)
    model(x).square().sum().backward()
    before = model.fc.weight.tolist()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    assert model.fc.weight.grad.device == gpu and model.fc.weight.tolist() != before


def recurrent(m, x):
    m.lstm.flatten_parameters()
    start = next(m.parameters()).new_zeros(1, 2, 6)
    return m.lstm(x, (start, start))[0]


def text(m, tokens):
    x = m.words(tokens) + m.places(torch.arange(5, device=tokens.device))
    return m.attend(x, x, x, key_padding_mask=tokens == 0)[0]


def causal(m, x):
    q, k, v = m.qkv(x).chunk(3, -1)
    return F.scaled_dot_product_attention(q, k, v, torch.ones(5, 5, dtype=bool, device=m.qkv.weight.device).tril())


def text_model():
    attend = nn.MultiheadAttention(8, 2, batch_first=True)
    return Net(text, words=nn.Embedding(9, 8), places=nn.Embedding(5, 8), attend=attend)


SEQUENCES, IMAGE = torch.ones(2, 5, 8), torch.ones(1, 3, 6, 6)
LSTM_MACS = 2 * 5 * 4 * 6 * (8 + 6)
# How to build each, its input, and its MACs or adder terms.
LAYERS = {
    "lstm": (lambda: Net(recurrent, lstm=nn.LSTM(8, 6, batch_first=True)), SEQUENCES, LSTM_MACS),
    "tokens": (text_model, torch.arange(10).view(2, 5) % 9, 2 * (4 * 5 * 8 * 8 + 2 * 5 * 5 * 8)),
    "sdpa": (lambda: Net(causal, qkv=nn.Linear(8, 24)), SEQUENCES, 2 * (5 * 8 * 24 + 2 * 5 * 5 * 8)),
    "half": (lambda: nn.Conv2d(3, 4, 3).half(), IMAGE.half(), 4 * 4 * 4 * 27),
    "adder": (lambda: Adder2d(3, 4, 3), IMAGE, 4 * 4 * 4 * 27),
}


@pytest.mark.parametrize("needs_values", [False, True])
@pytest.mark.parametrize("kind", LAYERS)
def test_layers(device, kind, needs_values):
    build, x, terms = LAYERS[kind]
    model = Net(lambda m, x: m.body(x).nonzero() if needs_values else m.body(x), body=build()).to(device)
    totals = ep.profile(model, x.to(device)).totals
    assert (totals.macs, totals.adder_terms) == ((0, terms) if kind == "adder" else (terms, 0))
    assert {p.device for p in model.parameters()} == {device}
    if device.type != "meta" and not needs_values:
        model(x.to(device)).sum().backward()
        assert all(p.grad.device == device for p in model.parameters())


@pytest.mark.parametrize("kind", LAYERS)
def test_fvcore_sees_layers_as_on_the_cpu(device, kind):
    pytest.importorskip("fvcore")
    build, x, terms = LAYERS[kind]
    on_cpu = ep.profile(build(), x, verify=True).verification
    assert (on_cpu.failure, on_cpu.ours) == (None, terms)
    assert ep.profile(build().to(device), x.to(device), verify=True).verification == on_cpu


def test_an_lstm_that_cudnn_would_flatten(device, monkeypatch):
    """PyTorch flattens only on CUDA, with an operator that no other device has."""

    def flatten(lstm):
        if not lstm._flat_weights[0].is_cpu:
            torch._cudnn_rnn_flatten_weight(lstm._flat_weights, 4, 8, 2, 6, 0, 1, True, False)

    model = LAYERS["lstm"][0]().to(device)
    if device.type != "cuda":
        monkeypatch.setattr(nn.LSTM, "flatten_parameters", flatten)
    before = condition(model, device)
    assert counted(model, SEQUENCES).macs == LSTM_MACS
    assert condition(model, device) == before


@pytest.mark.parametrize("geometry", [{}, {"stride": 2, "padding": 1}, {"groups": 4, "dilation": 2}], ids=str)
def test_an_adder_layer_computes_and_learns_as_on_the_cpu(gpu, geometry):
    """tests/nn holds the CPU's results to the paper's equations. An accelerator has tiles of another size."""
    torch.manual_seed(0)
    layer, images = Adder2d(4, 8, 3, **geometry).double(), torch.randn(3, 4, 9, 9).double()

    def results(layer, images):
        output = layer(images.requires_grad_())
        return [item.cpu() for item in (output, *torch.autograd.grad(output.sin().sum(), (images, layer.weight)))]

    torch.testing.assert_close(results(copy.deepcopy(layer).to(gpu), images.to(gpu)), results(layer, images))


def test_a_training_step(device):
    model = nn.Sequential(nn.Linear(8, 6), nn.ReLU(), nn.Linear(6, 4)).to(device)
    before = condition(model, device)
    # Each layer runs forward and finds its weights' gradient. Only the second passes a gradient back.
    assert counted(model, (2, 8), training=True).macs == 2 * (2 * 8 * 6 + 3 * 6 * 4)
    assert condition(model, device) == before and all(p.grad is None for p in model.parameters())


def test_samples_on_the_device_measure_its_spikes(gpu):
    model = Net(lambda m, x: m.fc((x > 0).float()), fc=nn.Linear(8, 4)).to(gpu)
    samples = torch.tensor([1.0, -1, -1, -1], device=gpu).repeat(5, 2)
    before = condition(model, gpu)
    totals = counted(model, (1, 8), data=samples)
    assert (totals.macs, totals.accumulate_terms, totals.effective_accumulates) == (0, 8 * 4, 2 * 4)
    assert condition(model, gpu) == before


def test_a_language_model_generates_as_on_the_cpu(device):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, **sizes))
    on_cpu = counted(model, prompt=5, generate=7)
    assert counted(model.to(device), prompt=5, generate=7) == on_cpu


def test_a_lazy_model(device):
    model = nn.LazyLinear(4, device=device)
    assert counted(model, (2, 8)).macs == 2 * 8 * 4
    assert model(torch.ones(2, 3, device=device)).device == device


def test_the_device_is_the_default(device):
    with device:
        model = Net(lambda m, x: m.fc(x + torch.ones(8)), fc=nn.Linear(8, 4))
        assert counted(model, (2, 8)).macs == 2 * 8 * 4


def test_a_mask_on_the_device_decides_the_work(gpu):
    model = dense(lambda m, x: m.fc(x[m.mask][x[m.mask, 0] > 0]), gpu)
    x = torch.tensor([1.0, 1, -1, 1], device=gpu)[:, None].expand(4, 8)
    assert counted(model, x).macs == 2 * 8 * 4


def test_autocast_around_the_call_and_inside_it(gpu):
    def forward(m, x):
        with torch.autocast(gpu.type, torch.float16):
            return m.fc(x)

    model = dense(forward, gpu)
    assert model(torch.ones(2, 8, device=gpu)).dtype == torch.float16
    with torch.autocast(gpu.type, torch.float16):
        around = counted(model.fc, (2, 8))
        assert torch.is_autocast_enabled(gpu.type)
    assert around.macs == 2 * 8 * 4
    assert counted(model, (2, 8)).energy_j == around.energy_j == counted(nn.Linear(8, 4), (2, 8)).energy_j
    assert not torch.is_autocast_enabled(gpu.type)


def test_data_parallel(gpu):
    model = nn.DataParallel(nn.Linear(8, 4).to(gpu), device_ids=[0])
    assert counted(model, torch.ones(6, 8, device=gpu)).macs == 6 * 8 * 4
    assert model.device_ids == [0]


def test_a_generator_on_the_device(gpu):
    if gpu.type == "sim":
        pytest.skip("a device written in Python cannot have a torch.Generator")

    def forward(m, x):
        noise = torch.randn(8, device=gpu, generator=m.generator)
        return m.fc(x + noise + torch.bernoulli(x.sigmoid(), generator=m.generator))

    model = Net(forward, fc=nn.Linear(8, 4), generator=torch.Generator(gpu)).to(gpu)
    before = model.generator.get_state()
    assert counted(model, (2, 8)).macs == 2 * 8 * 4
    assert torch.equal(model.generator.get_state(), before)


def test_a_wrong_input_is_refused_in_a_line(device):
    model = dense(writes_to_buffers, device)
    before = condition(model, device)
    with pytest.raises(ep.ProfileError, match=r"layer 'fc' \(Linear\) rejects the input"):
        ep.profile(model, (2, 7))
    assert condition(model, device) == before


def test_a_wrong_input_is_refused_without_making_up_weights(monkeypatch):
    def forward(m, x):
        assert x.shape[1] == 64, "wrong width"
        return m.fc(x)

    made = []
    monkeypatch.setattr(real, "initialised", lambda weight: made.append(weight.shape) or torch.ones(weight.shape))
    model = Net(forward, fc=nn.Linear(64, 64, bias=False, device="meta"))
    model.register_buffer("links", torch.eye(3).to_sparse())
    with pytest.raises(ep.ProfileError, match="wrong width"):
        ep.profile(model, (1, 63))
    assert made == []


def test_autocast_keeps_no_weight_from_the_recorded_pass():
    """Autocast caches converted weights until its outermost block ends, on the CPU as on CUDA."""
    model = Net(torch.autocast("cpu")(lambda m, x: m.fc(x)), fc=nn.Linear(64, 64))
    with torch.autocast("cpu"):
        assert counted(model, (1, 64)).macs == 64 * 64
        model(torch.ones(1, 64)).sum().backward()
    assert (model.fc.weight.grad == 1).all()
