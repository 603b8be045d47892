"""What an adder term costs on a processor core, from kernels run in a simulator."""

import tomllib
from functools import cache
from pathlib import Path

from energy_profiler.cost.target import Hardware

# The vector instructions of each core, by which CMSIS-NN picks its kernels: none, Armv7E-M's, or Helium.
CORES = {
    "cortex-m0": "plain",
    "cortex-m0plus": "plain",
    "cortex-m3": "plain",
    "cortex-m23": "plain",
    "cortex-m4": "dsp",
    "cortex-m7": "dsp",
    "cortex-m33": "dsp",
    "cortex-m52": "mve",
    "cortex-m55": "mve",
    "cortex-m85": "mve",
}


def kernel_library(hardware: Hardware) -> str:
    """Whose kernels TensorFlow Lite Micro runs: a build of CMSIS-NN, another library's, or its own."""
    return hardware.kernel_library or CORES.get(hardware.core or "", "reference")


def adder_ratios(hardware: Hardware) -> dict[str, float]:
    """An adder term's time over a MAC's, by the kind of MAC in a Workload. Empty where no kernel was simulated."""
    return _simulated() if CORES.get(hardware.core or "") == "dsp" and hardware.dtype == "int8" else {}


@cache
def _simulated() -> dict[str, float]:
    ratios = tomllib.loads((Path(__file__).parent / "cores.toml").read_text("utf-8"))["cortex-m4"]
    return {
        "pointwise_mac": ratios["pointwise"],
        "conv3x3_mac": ratios["dense"],
        "conv_mac": ratios["dense"],
        "depthwise_mac": ratios["depthwise"],
    }
