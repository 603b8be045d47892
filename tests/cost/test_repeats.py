"""A loop multiplies counts, time and traffic, but stores its weights once."""

import pytest

from energy_profiler.cost.price import price
from energy_profiler.hardware import load_hardware
from energy_profiler.ir.builder import Builder, tensor
from energy_profiler.ir.graph import PARAMETER
from energy_profiler.ir.traced import Traced
from energy_profiler.lowering.contractions import linear
from energy_profiler.lowering.elementwise import apply
from energy_profiler.passes import deploy


def report_of(build, hw):
    builder, data = Builder(), tensor((1, 64), "float32")
    graph = builder.finish([data], [build(builder, data)])
    return price(Traced(deploy(graph), [], []), load_hardware(hw))


def cell(builder, data, weight):
    return apply(builder, "relu", linear(builder, data, weight, None, (1, 64), "float32"))


@pytest.mark.parametrize("hw", ["45nm", "cc1010", "stm32h747"])
def test_a_loop_costs_what_its_unrolled_twin_does(hw):
    weight = tensor((64, 64), "float32", PARAMETER)

    def rolled(builder, data):
        with builder.repeated(2), builder.repeated(3):
            return cell(builder, data, weight)

    def unrolled(builder, data):
        for _ in range(6):
            data = cell(builder, data, weight)
        return data

    loop, twin = (report_of(build, hw).totals for build in (rolled, unrolled))
    assert (loop.macs, loop.compare, loop.flash_bytes) == (6 * 64 * 64, 6 * 64, twin.flash_bytes)
    assert (loop.energy_j, loop.latency_s) == pytest.approx((twin.energy_j, twin.latency_s), rel=1e-12)


def test_what_a_loop_reads_from_outside_lives_through_its_body():
    def build(builder, data):
        with builder.repeated(10**6):
            for _ in range(2):
                data = cell(builder, data, tensor((64, 64), "float32", PARAMETER))
        return apply(builder, "exp", data)

    totals = report_of(build, "45nm").totals
    assert totals.peak_ram_bytes == 3 * 64 * 4
    assert totals.special == 64  # what follows the loop is not fused into it
