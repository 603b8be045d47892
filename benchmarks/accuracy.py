"""Predicted against measured, each model with its family left out of the fit.

python benchmarks/accuracy.py ../shared/measured/measurements.csv   # the table, and docs/accuracy.png
python benchmarks/accuracy.py --host                                # this machine, on torchvision models
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import energy_profiler as ep
from energy_profiler.cli.streams import progress
from energy_profiler.cost.models.board import MeasuredBoard
from energy_profiler.hardware import load_hardware
from energy_profiler.jobs.calibrate import host, job
from energy_profiler.jobs.calibrate.measurements import read_measurements
from energy_profiler.render.backends import markdown
from energy_profiler.render.views import calibration_layout

ROOT = Path(__file__).parents[1]
UNTIMED = """alexnet vgg11 resnet18 resnet50 resnext50_32x4d densenet121 squeezenet1_1 shufflenet_v2_x1_0 mobilenet_v2
mobilenet_v3_large mnasnet1_0 efficientnet_b0 regnet_y_400mf convnext_tiny vit_b_32 swin_t"""


def shipped(table):
    rows = [row for row in read_measurements(table) if isinstance(load_hardware(row.target).model, MeasuredBoard)]
    fits = job.fit_folder(rows, job.trace_all(rows, False, progress), ROOT / "hardware_profiles")
    print(markdown.write([calibration_layout.errors_table(fits)]))
    for name in ("latency", "baseline", "energy"):
        errors = [error for fit in fits if (error := getattr(fit, name).error) is not None]
        print(f"{name}: {statistics.median(errors):.1%} on the median target, {max(errors):.1%} on the worst")

    figure = Figure(figsize=(9, 4.4), layout="constrained")
    for axes, name, title in zip(
        figure.subplots(1, 2, sharex=True, sharey=True),
        ("latency", "baseline"),
        ("Fitted profile", "Constant × MACs"),
        strict=True,
    ):
        for device_class in ("gpu", "desktop", "application", "microcontroller"):
            checks = [getattr(fit, name) for fit in fits if fit.hardware.device_class == device_class]
            points = np.hstack([(check.measured, check.predicted) for check in checks]) * 1e3
            axes.scatter(*points, s=9, alpha=0.7, linewidths=0, label=device_class)
        axes.plot([1, 3e4], [1, 3e4], color="black", linewidth=0.6)
        axes.set(xscale="log", yscale="log", title=title, xlabel="Measured latency (ms)")
    figure.axes[0].set_ylabel("Predicted, family left out (ms)")
    figure.axes[0].legend(markerscale=2)
    figure.savefig(ROOT / "docs" / "accuracy.png", dpi=100)


def this_machine():
    import torchvision

    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder) / "host.toml"
        subprocess.run([sys.executable, "-m", "energy_profiler", "calibrate", "--host", "-o", profile], check=True)
        errors = []
        for name in UNTIMED.split():
            model, shape = torchvision.models.get_model(name), (1, 3, 224, 224)
            measured = min(host.seconds(model, shape) for _ in range(3))
            predicted = ep.profile(model, shape, hw=profile).totals.latency_s
            errors.append(abs(predicted / measured - 1))
            print(f"{name:22}{measured * 1e3:8.1f} ms measured{predicted * 1e3:8.1f} ms predicted")
    print(f"Median error {statistics.median(errors):.1%}, worst {max(errors):.1%}")


if __name__ == "__main__":
    this_machine() if sys.argv[1] == "--host" else shipped(Path(sys.argv[1]))
