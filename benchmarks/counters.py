"""Times a whole warm profile() call beside the fastest of five other counters.

    python benchmarks/counters.py [--cpu] [--timm] [MODEL ...]

The models are torchvision's, or timm's with --timm. Each peer is tried with the model on the CPU and on meta. Then the
quickest two take turns with profile(), and each figure is the best of its rounds. --cpu gives CPU time, for a busy
machine.
"""

import argparse
import contextlib
import copy
import io
import logging
import statistics
import time
import warnings

import torch

IMAGE = (1, 3, 224, 224)
TORCHVISION = (
    "mobilenet_v2", "efficientnet_b0", "resnet18", "resnet50", "densenet121", "convnext_tiny", "vit_b_16", "swin_t"
)  # fmt: skip
TIMM = ("rexnet_100", "dla34", "deit_tiny_patch16_224", "poolformer_s12", "repvgg_a0")
PEERS = ("fvcore", "thop", "ptflops", "torchinfo", "FlopCounterMode")
OURS = "energy-profiler"
ROUNDS = 7


def build(name, is_timm):
    if is_timm:
        import timm

        return timm.create_model(name).eval()
    import torchvision

    return torchvision.models.get_model(name).eval()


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


def timer(tool, model, device, clock):
    """A function that times one more call, on the tool's own copy. Infinite if it cannot count that model there."""
    count, model, x = counter(tool), copy.deepcopy(model).to(device), torch.randn(IMAGE, device=device)

    def seconds():
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            start = clock()
            with contextlib.suppress(Exception if tool != OURS else ()):
                if count(model, x):
                    return clock() - start
        return float("inf")

    seconds()  # the first call is not warm
    return seconds


def race(model, on_cpu=False):
    """Our seconds, the fastest peer's, and its name."""
    warnings.simplefilter("ignore")
    logging.disable()
    clock, finalists = time.process_time if on_cpu else time.perf_counter, []
    for peer in PEERS:
        for device in ("cpu", "meta"):
            seconds = timer(peer, model, device, clock)
            finalists = sorted([*finalists, (seconds(), f"{peer} on {device}", seconds)])[:2]
    timers = {OURS: timer(OURS, model, "cpu", clock)} | {name: seconds for _, name, seconds in finalists}
    rounds = [[seconds() for seconds in timers.values()] for _ in range(ROUNDS)]
    (ours, _), *peers = zip(map(min, zip(*rounds, strict=True)), timers, strict=True)
    return ours, *min(peers)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("models", nargs="*")
    parser.add_argument("--timm", action="store_true")
    parser.add_argument("--cpu", action="store_true")
    given = parser.parse_args()
    print("| Model | Ours | Fastest peer | Peer's time ÷ ours |\n|---|--:|--:|--:|")
    ratios = []
    for name in given.models or (TIMM if given.timm else TORCHVISION):
        ours, theirs, peer = race(build(name, given.timm), given.cpu)
        ratios.append(theirs / ours)
        print(f"| {name} | {ours * 1e3:.2f} ms | {theirs * 1e3:.2f} ms, {peer} | {ratios[-1]:.1f}× |", flush=True)
    print(f"\nThe geometric mean is {statistics.geometric_mean(ratios):.1f}×, and the least is {min(ratios):.1f}×.")


if __name__ == "__main__":
    main()
