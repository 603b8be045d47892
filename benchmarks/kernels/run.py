"""Simulate the reference kernels, and remake the coefficients that the profiles take from them.

    python benchmarks/kernels/run.py [cc1010|cortex-m4] [--write]

A target is a module here with ``remake(write: bool)``, which prints its figures.
"""

import argparse
from importlib import import_module

TARGETS = ("cc1010", "cortex-m4")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("target", nargs="?", choices=TARGETS, help="default: both")
    parser.add_argument("--write", action="store_true", help="put the coefficients in hardware_profiles/")
    arguments = parser.parse_args()
    for target in [arguments.target] if arguments.target else TARGETS:
        import_module(target.replace("-", "_")).remake(arguments.write)
