"""Times a whole profile() call beside other counters, first call and warm.

    python benchmarks/counters.py [MODEL ...]

Each counter gets a fresh process for each model, once with the model on the CPU and once on meta.
Imports and building the model are not timed, but whatever a counter imports during its call is.
"""

import compileall
import contextlib
import io
import json
import logging
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path

import torch
from torch import nn

IMAGE = (1, 3, 224, 224)
LARGE = {
    "mobilenet_v2": IMAGE,
    "efficientnet_b0": IMAGE,
    "resnet18": IMAGE,
    "resnet50": IMAGE,
    "densenet121": IMAGE,
    "convnext_tiny": IMAGE,
    "vit_b_16": IMAGE,
    "swin_t": IMAGE,
}
TINY = {"mlp": (1, 64), "lenet": (1, 1, 32, 32), "cnnlight": (1, 3, 112, 112)}
PEERS = ("fvcore", "thop", "ptflops", "torchinfo", "FlopCounterMode")
OURS = "energy-profiler"


def build(name):
    if name == "mlp":
        return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10))
    if name == "lenet":
        stages = [(nn.Conv2d(a, b, 5), nn.ReLU(), nn.MaxPool2d(2)) for a, b in ((1, 6), (6, 16))]
        head = (nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10))
        return nn.Sequential(*stages[0], *stages[1], *head)
    if name == "cnnlight":
        from energy_profiler.zoo import cnnlight

        return cnnlight()
    import torchvision

    return torchvision.models.get_model(name)


def counter(name):
    """A function of (model, input) that returns the model's operation count."""
    if name == OURS:
        from energy_profiler import profile

        return lambda model, x: profile(model, x).to_dict()["totals"]["macs"]
    if name == "fvcore":
        from fvcore.nn import FlopCountAnalysis

        return lambda model, x: FlopCountAnalysis(model, x).total()
    if name == "thop":
        import thop

        return lambda model, x: thop.profile(model, (x,), verbose=False)[0]
    if name == "ptflops":
        from ptflops import get_model_complexity_info

        return lambda model, x: get_model_complexity_info(
            model, tuple(x.shape[1:]), print_per_layer_stat=False, as_strings=False
        )[0]
    if name == "torchinfo":
        import torchinfo

        return lambda model, x: torchinfo.summary(model, input_data=x, verbose=0).total_mult_adds
    from torch.utils.flop_counter import FlopCounterMode

    def count(model, x):
        with torch.no_grad(), FlopCounterMode(display=False) as mode:
            model(x)
        return mode.get_total_flops()

    return count


def measure(tool, model_name, device):
    """The first call's seconds, and the median of the calls after it."""
    warnings.simplefilter("ignore")
    logging.disable()
    count = counter(tool)
    with torch.device(device):
        model, x = build(model_name).eval(), torch.randn((LARGE | TINY)[model_name])
    times = []
    while len(times) < 4 or (sum(times[1:]) < 0.5 and len(times) < 200):
        with contextlib.redirect_stdout(io.StringIO()):
            start = time.perf_counter()
            counted = count(model, x)
            times.append(time.perf_counter() - start)
        if not counted:
            sys.exit("no count")
    return times[0], statistics.median(times[1:])


def in_fresh_process(*job):
    done = subprocess.run([sys.executable, __file__, "--measure", *job], capture_output=True, text=True)
    return None if done.returncode else json.loads(done.stdout.splitlines()[-1])


def main(models):
    # pip compiled the peers when it installed them, which it does not do for an editable install.
    compileall.compile_dir(Path(__file__).parents[1] / "energy_profiler", quiet=1)
    print("| Model | First call: ours | fastest peer | ratio | Warm: ours | fastest peer | ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    ratios = []
    for model in models:
        ours = in_fresh_process(OURS, model, "cpu")
        runs = {
            f"{peer} on {device}": in_fresh_process(peer, model, device) for peer in PEERS for device in ("cpu", "meta")
        }
        cells, row = [], []
        for column in (0, 1):
            seconds, peer = min((times[column], peer) for peer, times in runs.items() if times)
            row.append(seconds / ours[column])
            cells += [f"{ours[column] * 1e3:.2f} ms", f"{seconds * 1e3:.2f} ms, {peer}", f"{row[-1]:.1f}×"]
        print(f"| {model} | {' | '.join(cells)} |", flush=True)
        if model in LARGE:
            ratios.append(row)
    if ratios:
        first, warm = map(statistics.geometric_mean, zip(*ratios, strict=True))
        print(f"\nGeometric mean for MobileNetV2 and larger: {first:.1f}× on the first call, {warm:.1f}× warm.")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        main(sys.argv[1:] or [*LARGE, *TINY])
