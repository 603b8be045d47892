"""After profile(), the model and the process are as they were."""

import copy
import functools
import gc
import io
import pickle
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy
import pytest
import torch
import torchscript  # noqa: F401
from nets import Net, counted
from torch import nn
from torch.nn.modules import module as module_globals

import energy_profiler as ep


class Meddler(nn.Module):
    """Changes itself in every way that real models do."""

    def __init__(self, needs_values=False, fails=False):
        super().__init__()
        self.needs_values, self.fails = needs_values, fails
        self.conv, self.norm, self.frozen = nn.Conv2d(3, 64, 7), nn.BatchNorm2d(64), nn.Dropout().eval()
        self.register_buffer("steps", torch.zeros(()))
        self.register_buffer("average", torch.zeros(64))
        self.calls, self.seen, self.table, self.notes = 0, [], {"a": 1}, SimpleNamespace(last=None)

    def forward(self, x):
        self.calls += 1
        self.steps += 1
        self.conv.weight.data.clamp_(-0.01, 0.01)
        if self.needs_values:
            self.conv.bias.data = self.conv.bias.sign()
            self.steps.unsqueeze_(0)
        y = self.norm.train()(self.conv(x.mul_(2) + torch.rand(1) * random.random() * numpy.random.rand()))
        self.average.lerp_(y.mean((0, 2, 3)), 0.5)
        self.cached = self.notes.last = self.table["b"] = y
        self.seen.append(y)
        self.register_buffer("late", y)
        self.extra = nn.ReLU()
        self.conv.register_forward_hook(print)
        if self.fails:
            raise ValueError("no")
        return y


def saved(model):
    stream = io.BytesIO()
    torch.save(model, stream)
    return stream.getvalue()


def switches():
    return (
        torch.get_rng_state().tolist(),
        random.getstate(),
        numpy.random.get_state()[1:3][1],
        torch.is_grad_enabled(),
        gc.isenabled(),
        torch.backends.mha.get_fastpath_enabled(),
        torch._C._get_graph_executor_optimize(),
        len(module_globals._global_forward_hooks_always_called),
        len(module_globals._global_forward_hooks) + len(module_globals._global_forward_pre_hooks),
    )


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("needs_values", [False, True])
def test_nothing_changes(needs_values, fails):
    model, x = Meddler(needs_values, fails), torch.ones(2, 3, 9, 9)
    before = saved(model), switches()
    if fails:
        with pytest.raises(ep.ProfileError, match="no"):
            ep.profile(model, x)
    else:
        assert counted(model, x).macs == 2 * 64 * 9 * 3 * 49
    assert (saved(model), switches()) == before
    assert (x == 1).all() and model.training and not model.frozen.training


def test_between_forward_and_backward_under_autocast():
    model = Meddler()
    twin = copy.deepcopy(model)
    x = torch.randn(2, 3, 9, 9)
    twin.norm(twin.conv(x)).square().sum().backward()
    loss = model.norm(model.conv(x)).square().sum()
    with torch.autocast("cpu"):
        assert ep.profile(model, x).model_dtype == "float32"
    loss.backward()
    assert torch.equal(model.conv.weight.grad, twin.conv.weight.grad)


def test_a_cache_outside_the_model_stays_usable():
    @functools.cache
    def window(length):
        return torch.ones(length, length).tril()

    model = Net(lambda m, x: m.fc(x) @ window(300), fc=nn.Linear(4, 300))
    with torch.inference_mode():
        counted(model, (1, 4))
    model(torch.ones(1, 4)).sum().backward()
    assert model.fc.bias.grad.tolist() == list(range(1, 301))


def test_a_lazy_model_stays_lazy():
    model = nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d())
    assert [counted(model, (2, width)).params for width in (3, 5)] == [4 * 3 + 4 + 8, 4 * 5 + 4 + 8]
    assert type(model[0]) is nn.LazyLinear
    assert model(torch.ones(2, 7)).shape == (2, 4)


@pytest.mark.parametrize("wrap", [nn.utils.spectral_norm, nn.utils.weight_norm])
def test_weights_that_a_hook_recomputes(wrap):
    model = wrap(nn.Linear(128, 128))
    weight, state = model.weight, copy.deepcopy(model.state_dict())
    assert counted(model, (1, 128)).macs == 128 * 128
    assert model.weight is weight and all(torch.equal(state[key], value) for key, value in model.state_dict().items())


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls, self.norm = 0, nn.BatchNorm1d(3)

    def forward(self, x):
        self.calls += 1
        return self.norm(x)


def test_a_scripted_model():
    model = torch.jit.script(Counting())
    assert counted(model, (2, 3)).mul == 6
    assert (model.calls, model.training, model.norm.training, model.norm.num_batches_tracked) == (0, True, True, 0)


def test_the_callers_containers_are_not_filled():
    def forward(m, x, cache):
        cache["keys"].append(x)
        return x

    cache = {"keys": []}
    counted(Net(forward), (torch.ones(2), cache))
    assert cache == {"keys": []}


def test_threads_share_a_model_and_others_keep_running():
    model, bystander = nn.Sequential(nn.Linear(8, 8), nn.ReLU()), nn.Linear(3, 3)

    def job(rows):
        return counted(model, (rows, 8)).macs, bystander(torch.ones(3)).requires_grad

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(job, range(1, 41))) == [(64 * rows, True) for rows in range(1, 41)]
    assert model.training and pickle.dumps(model)


class Merging(nn.Linear):
    """Adds a low-rank update into its weight for evaluation, and freezes it."""

    def train(self, mode=True):
        if not mode:
            self.weight.data += torch.ones(self.out_features, 1) @ torch.ones(1, self.in_features)
            self.weight.requires_grad = False
        return super().train(mode)


class Binarising(nn.Linear):
    def forward(self, x):
        if not hasattr(self.weight, "real_valued"):
            self.weight.real_valued = self.weight.data.clone()
        self.weight.data = self.weight.real_valued.sign()
        self.bias.detach().numpy()[:] = 0
        return super().forward(x)


@pytest.mark.parametrize("width", [4, 64])
@pytest.mark.parametrize("layer", [Merging, Binarising])
def test_layers_that_rewrite_their_weights(layer, width):
    model = layer(width, width)
    before = saved(model)
    assert counted(model, (1, width)).terms == width * width
    assert saved(model) == before


def test_arrays_counters_and_generators():
    def forward(m, x):
        m.array += 1
        m.tally["calls"] += 1
        return x + torch.rand(2, generator=m.generator)

    model = Net(forward, array=numpy.zeros(2), tally=Counter(calls=1), generator=torch.Generator().manual_seed(1))
    counted(model, (2,))
    assert (model.array.tolist(), model.tally) == ([0, 0], {"calls": 1})
    assert torch.equal(model.generator.get_state(), torch.Generator().manual_seed(1).get_state())


def test_a_call_leaves_nothing_for_the_collector():
    """A reference cycle would keep the whole graph, and the model's tensors with it, until the next collection."""
    model, x = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True)), torch.ones(1, 3, 8, 8)
    counted(model, x)
    while gc.collect():  # what other tests left may take several rounds, if it has finalisers
        pass
    gc.disable()
    try:
        counted(model, x)
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        kinds = set(map(type, gc.garbage))  # another thread's may be among them
        assert [kind for kind in kinds if kind.__module__.startswith("energy_profiler") or kind is torch.Tensor] == []
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()
