import pytest
import torch
from nets import Net, counted, operations, rows
from torch import nn

import energy_profiler as ep


@torch.library.custom_op("profiler_tests::mix", mutates_args=())
def mix(x: torch.Tensor, rounds: int) -> torch.Tensor:
    return x.repeat(1, 2)


MIXING = Net(lambda m, x: m.fc(mix(x, 3)), fc=nn.Linear(8, 1))


@pytest.mark.parametrize(
    "key", ["profiler_tests::mix", mix, torch.ops.profiler_tests.mix, torch.ops.profiler_tests.mix.default]
)
def test_a_rule_for_an_operator_lasts_one_call(key):
    totals = counted(MIXING, (2, 4), rules={key: lambda call: ep.Work(macs=call.outputs[0].elements * call.args[1])})
    assert totals.macs == 16 * 3 + 16
    assert [entry.op for entry in ep.profile(MIXING, (2, 4)).uncounted] == ["profiler_tests::mix"]


def test_a_rule_replaces_one_of_ours():
    rules = {"gelu": lambda call: ep.Work(special=call.inputs[0].elements)}
    assert operations(counted(nn.GELU(), (2, 4), rules=rules)) == (0, 0, 0, 8)


class Binary(nn.Sequential):
    pass


def test_a_rule_for_a_module_replaces_all_inside_it():
    model = nn.Sequential(Binary(nn.Linear(4, 100), nn.Linear(100, 2)), nn.Linear(2, 3))
    report = ep.profile(
        model, (5, 4), rules={Binary: lambda call: ep.Work(add=len(call.module) * call.inputs[0].shape[0])}
    )
    assert (operations(rows(report)["0"]), operations(report.totals)) == ((0, 10, 0, 0), (30, 40, 0, 0))
    assert (report.totals.flash_bytes, report.totals.peak_ram_bytes) == (4 * (500 + 202 + 9), 4 * 5 * (4 + 2))


def test_a_rule_for_a_module_leaves_the_work_of_its_forward_hook():
    model = nn.Sequential(Binary(nn.Linear(4, 2)))
    model[0].register_forward_hook(lambda module, args, output: output.exp())
    assert operations(counted(model, (5, 4), rules={Binary: lambda call: ep.Work(add=7)})) == (0, 7, 0, 10)


@pytest.mark.parametrize(
    "rules",
    [
        {nn.ReLU: 3},
        {nn.ReLU: lambda call: 3},
        {"relu": lambda call: ep.Work(add=-1)},
        {"relu": lambda call: 1 / 0},
        {3: print},
    ],
)
def test_bad_rules(rules):
    with pytest.raises(ep.ProfileError, match="rule"):
        ep.profile(nn.ReLU(), (4,), rules=rules)


@pytest.mark.parametrize("hw", ["45nm", "cc1010", "stm32h747", "rpi4"])
def test_a_rule_s_macs_cost_what_a_layer_s_do(hw):
    layer = nn.Linear(300, 200)
    ruled = ep.profile(layer, (4, 300), hw=hw, rules={nn.Linear: lambda call: ep.Work(macs=4 * 300 * 200)})
    plain = ep.profile(layer, (4, 300), hw=hw)
    # Where instructions are predicted, each output costs some too, and a rule does not name the kernel that writes it.
    close = 0.03 if hw == "stm32h747" else 1e-6
    assert ruled.totals.latency_s == pytest.approx(plain.totals.latency_s, rel=close)
    assert ruled.totals.compute_energy_j == pytest.approx(plain.totals.compute_energy_j)
