"""Measures the memory that profile() adds, and the time it takes on a 7B language model.

    python benchmarks/footprint.py

Each case runs in a fresh process. Memory is the rise in the peak resident size over the call (Linux).
"""

import re
import subprocess
import sys
import time
from pathlib import Path

import torch

from energy_profiler import profile


def resnet50():
    import torchvision

    return torchvision.models.resnet50()


def llama_7b():
    from transformers import LlamaConfig, LlamaForCausalLM

    with torch.device("meta"):
        return LlamaForCausalLM(LlamaConfig())  # the defaults are those of the 7B model


CASES = [(resnet50, "1x3x224x224"), (resnet50, "256x3x1024x1024"), (llama_7b, "1x128"), (llama_7b, "1x2048")]


def kibibytes(key):
    return int(re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def measure(build, shape):
    model = build()
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before, start = kibibytes("VmRSS"), time.perf_counter()
    totals = profile(model, shape).to_dict()["totals"]
    seconds, added = time.perf_counter() - start, (kibibytes("VmHWM") - before) * 1024
    print(
        f"| {build.__name__}, {totals['params']:,} weights | {shape} | {seconds * 1e3:.0f} ms | {added / 1e6:.1f} MB |"
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(*CASES[int(sys.argv[1])])
    else:
        print("| Model | Input | First call | Added memory |\n|---|---|--:|--:|", flush=True)
        for case in range(len(CASES)):
            subprocess.run([sys.executable, __file__, str(case)], check=True)
