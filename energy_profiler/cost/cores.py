"""What an adder term costs on a processor core, from kernels run in a simulator."""

import tomllib
from functools import cache
from importlib import resources

from energy_profiler.cost.target import Hardware

# They all have the Cortex-M4's SIMD instructions, and take its figures.
CORES = ("cortex-m4", "cortex-m7", "cortex-m33")


def adder_ratios(hardware: Hardware) -> dict[str, float]:
    """An adder term's time over a MAC's, by the kind of MAC in a Workload. Empty where no kernel was simulated."""
    return _simulated() if hardware.core and hardware.dtype == "int8" else {}


@cache
def _simulated() -> dict[str, float]:
    ratios = tomllib.loads((resources.files("energy_profiler.cost") / "cores.toml").read_text("utf-8"))["cortex-m4"]
    return {
        "pointwise_mac": ratios["pointwise"],
        "conv3x3_mac": ratios["dense"],
        "conv_mac": ratios["dense"],
        "depthwise_mac": ratios["depthwise"],
    }
