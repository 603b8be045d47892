"""Vela's latency beside the measured one on the Renesas RA8P1. Needs ../shared and the ethos-u extra."""

import csv
from pathlib import Path
from statistics import median

from energy_profiler import profile

BOARDS = Path(__file__).parents[2] / "shared" / "boards"


def main() -> None:
    with (BOARDS / "measurements.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["target"] == "ra8p1"]
    for target in ("ra8p1", "ethos-u55-256"):
        ratios = []
        for row in rows:
            totals = profile(BOARDS / row["model"], hw=target).totals
            ms = 1e3 * (totals.latency_s or 0)
            ratios.append(ms / float(row["latency_ms"]))
            name = Path(row["model"]).stem
            print(f"{target} {name}: {totals.macs} MACs, {ms:.3f} ms for {row['latency_ms']}, {ratios[-1] - 1:+.0%}")
        band = max(max(ratio, 1 / ratio) for ratio in ratios) - 1
        print(f"{target}: median error {median(abs(ratio - 1) for ratio in ratios):.1%}, band {band:.1%}")


if __name__ == "__main__":
    main()
