"""Times every command as a whole process, on a small input and a large one, beside a bare `import torch`.

python benchmarks/commands.py
"""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch import nn

COMMANDS = """
--help
hardware
0.pt --input 1x3x64x64
timm:hrnet_w48
timm:hrnet_w48 -o report.html
0.pt --input 1x3x64x64 --hw all --battery 1Wh --rate 1/min --sleep 10uW
compare zoo:cnnlight zoo:addlight --hw 45nm --hw cc1010
compare timm:hrnet_w48 --what-if adder --what-if separable --dtype int8
check 0.pt --input 1x3x64x64 --max energy=1J
check *.pt --input 1x3x64x64 --max energy=1J
sweep 0.pt 1.pt --input 1x3x64x64
sweep *.pt --input 1x3x64x64 --input 1x3x96x96 --hw all --what-if adder -o sweep.csv
calibrate 3.csv -o 3.toml
calibrate 50.csv -o 50.toml
paper
"""


def write_inputs(folder):
    rows = ["model,input,latency_ms"]
    for number in range(50):
        width = 8 + number
        body = [
            layer
            for _ in range(20)
            for layer in (nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU())
        ]
        torch.save(nn.Sequential(nn.Conv2d(3, width, 3, 2), *body), folder / f"{number}.pt")
        rows.append(f"{number}.pt,1x3x64x64,{width**1.8:.1f}")  # made up: only the time of the fit matters here
    for count in (3, 50):
        (folder / f"{count}.csv").write_text("\n".join(rows[: count + 1]))


def seconds(arguments, folder):
    def once():
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - start

    return min(once() for _ in range(2))


if __name__ == "__main__":
    os.environ["ENERGY_PROFILER_CACHE"] = "off"  # every run is a first run
    compileall.compile_dir(Path(__file__).parents[1] / "energy_profiler", quiet=1)
    with tempfile.TemporaryDirectory() as name:
        write_inputs(Path(name))
        print(f"| Command | Time |\n|---|--:|\n| `import torch` | {seconds(['-c', 'import torch'], name):.2f} s |")
        for line in COMMANDS.strip().splitlines():
            print(f"| `{line}` | {seconds(['-m', 'energy_profiler', *line.split()], name):.2f} s |", flush=True)
