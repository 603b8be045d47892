"""Runs every speed and memory benchmark, or those named, and prints their tables.

python benchmarks/run.py [NAME ...]
"""

import subprocess
import sys
from pathlib import Path

BENCHMARKS = ("waiting", "counters", "footprint", "files", "commands", "features", "scaling", "sweep", "adders")

if __name__ == "__main__":
    for name in sys.argv[1:] or BENCHMARKS:
        print(f"\n## {name}\n", flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)
