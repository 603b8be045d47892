"""Times what people wait for, each beside the fastest peer in the same run.

    python benchmarks/waiting.py [--cpu] [MODEL.tflite ...]

No model here is in another speed benchmark. The two sides take turns, and each figure is the best of its rounds.
--cpu gives the processes' CPU time, for a busy machine. Needs the bench and timm extras.
"""

import compileall
import os
import statistics
import sys
import tempfile
from pathlib import Path

from files import ROOT, command, ours, python, run

SAVED = ("mnasnet1_0", "resnext50_32x4d", "densenet169")
TFLITE = ("mltk_rock_paper_scissors", "mltk_keyword_spotting_mobilenetv2", "pretrainedResnet_large_int8")
OTHER_OPTIONS = ("--hw", "rpi4", "--dtype", "int8")
ON_CPU = "--cpu" in sys.argv

WRITE = """
import sys, torch, torchvision
for name in sys.argv[1:]:
    torch.save(torchvision.models.get_model(name).eval(), f"{name}.pt")
"""
THOP = """
import sys, thop, torch
model = torch.load(sys.argv[1], weights_only=False)
print(thop.profile(model, (torch.zeros(1, 3, 224, 224),), verbose=False))
"""


def seconds(arguments, folder):
    before = os.times()
    waited, _ = run(arguments, folder)
    return sum(os.times()[2:4]) - sum(before[2:4]) if ON_CPU else waited


def row(work, peer, pairs):
    """``pairs`` are our seconds and the peer's, by model."""
    ratios = [theirs / own for own, theirs in pairs.values()]
    own, theirs = (f"{statistics.geometric_mean(side) * 1e3:,.0f} ms" for side in zip(*pairs.values(), strict=True))
    each = ", ".join(f"{name} {ratio:.1f}×" for name, ratio in zip(pairs, ratios, strict=True))
    mean = statistics.geometric_mean(ratios)
    print(f"| {work} | {own} | {peer} | {theirs} | {mean:.1f}×, least {min(ratios):.1f}× | {each} |", flush=True)


def saved_modules(folder):
    run(python(WRITE, *SAVED), folder)
    first, again = {}, {}
    for name in SAVED:
        rounds = []
        for number in range(2):
            os.environ["ENERGY_PROFILER_CACHE"] = str(
                folder / f"cache{number}"
            )  # empty for this model, and then filled
            commands = ours(f"{name}.pt"), ours(f"{name}.pt", *OTHER_OPTIONS), python(THOP, f"{name}.pt")
            rounds.append([seconds(each, folder) for each in commands])
        fresh, cached, thop = map(min, zip(*rounds, strict=True))
        first[name], again[name] = (fresh, thop), (cached, thop)
    row("`energy-profile model.pt`, a saved torchvision model", "a script with thop", first)
    row("The same file again, with other options", "a script with thop", again)


def tflite_files(paths, folder):
    pairs = {}
    for path in paths:
        commands = ours(path), [command("vela"), path, "--output-dir", folder]
        rounds = [[seconds(each, folder) for each in commands] for _ in range(5)]
        pairs[path.stem] = tuple(map(min, zip(*rounds, strict=True)))
    row("A TFLite file", "Vela", pairs)
    return max(min(seconds(ours(path, "--hw", "all"), folder) for _ in range(3)) for path in paths)


def warm_calls():
    from counters import TIMM, build, race

    pairs = {name: race(build(name, is_timm=True), ON_CPU)[:2] for name in TIMM}
    row("Warm `profile()`, on five timm models", "the fastest of five counters", pairs)


def main(folder):
    # pip compiled the peers when it installed them, which it does not do for an editable install.
    compileall.compile_dir(ROOT / "energy_profiler", quiet=1)
    named = [Path(argument).resolve() for argument in sys.argv[1:] if argument != "--cpu"]
    usual = (ROOT.parent / "shared" / "tflm" / "models" / f"{name}.tflite" for name in TFLITE)
    tflites = named or [path for path in usual if path.exists()]
    print("| Work | Ours | Peer | Peer's | Peer's time ÷ ours | By model |\n|---|--:|---|--:|--:|---|")
    saved_modules(folder)
    on_all = tflite_files(tflites, folder) if tflites else None
    warm_calls()
    print(
        f"\n`--hw all` on a TFLite file takes at most {on_all:.2f} s." if on_all else "\nName some .tflite files too."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
