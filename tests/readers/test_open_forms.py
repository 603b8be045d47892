"""One small CNN in every form, from the generator in ../shared, through the command line."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from folders import SHARED

from energy_profiler.cli.dispatch import run

GENERATOR = SHARED / "cases" / "make_files.py"
# The int8 state dict comes from the generator's own recipe.
INT8_SOURCE = f"""
import runpy, torch
def converted():
    return runpy.run_path({str(GENERATOR)!r})["quantized"](torch.ones(1, 3, 32, 32))
"""
REFUSALS = {
    "empty": "is empty",
    "truncated": "truncated",
    "lfs": "git-LFS",
    "html": "web page",
    "tensor": "lone tensor",
}


def options_for(name, form):
    if "TorchScript" in form or "fx." in form:
        return ["--trust"]
    if any(words in form for words in ("torch.export", "Sequential", "DataParallel")):
        return []
    if "int8" in name:
        return ["--arch", "int8.py:converted"]
    if "module" in form.split() or form.startswith("pickled"):
        return ["--arch", "src/tinynet_mod.py"]
    return ["--arch", f"src/tinynet_mod.py:{'TinyAdderNet' if 'adder' in name else 'TinyNet'}"]


@pytest.mark.skipif(not GENERATOR.exists(), reason="needs ../shared")
@pytest.mark.filterwarnings("ignore")
def test_every_form_gives_its_count_or_its_refusal(tmp_path, monkeypatch, capfd):
    subprocess.run([sys.executable, GENERATOR, tmp_path], check=True, capture_output=True)
    monkeypatch.chdir(tmp_path)
    Path("int8.py").write_text(INT8_SOURCE)

    def cli(*args):
        status = run([*args, "--input", "1x3x32x32", "--format", "json"])
        return status, *capfd.readouterr()

    for name, expected in json.loads(Path("manifest.json").read_text())["files"].items():
        if expected["macs"] is None:
            status, _, message = cli(name)
            assert (status, message.count("\n")) == (2, 1), name
            assert REFUSALS[Path(name).stem.split("_")[1]] in message.replace(name, "")
            continue
        if options := options_for(name, expected["form"]):
            status, _, message = cli(name)
            assert status == 2 and f"energy-profile {name} {options[0]}" in message, message
        status, output, message = cli(name, *options)
        assert status == 0, message
        report = json.loads(output)
        counted = report["totals"]["macs"], report["totals"]["adder_terms"], report["uncounted"]
        assert counted == (expected["macs"], expected.get("adder_pairs", 0), []), name
