import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from folders import ROOT

REPORTS = ROOT / "reports"
COMMANDS = [
    line for line in (REPORTS / "README.md").read_text("utf-8").splitlines() if line.startswith("energy-profile ")
]


def test_every_report_has_a_command():
    made = {Path(command.split()[-1]).name for command in COMMANDS}
    assert made == {path.name for path in REPORTS.iterdir()} - {"README.md"}


@pytest.mark.parametrize("command", COMMANDS)
def test_report_is_fresh(command, tmp_path):
    (tmp_path / "reports").mkdir()
    _, *arguments = shlex.split(command)
    if arguments[0] == "paper":
        pytest.importorskip("torchvision")
    subprocess.run([sys.executable, "-m", "energy_profiler", *arguments], cwd=tmp_path, check=True)
    made = tmp_path / arguments[-1]
    assert made.read_text("utf-8") == (REPORTS / made.name).read_text("utf-8"), f"stale; run: {command}"
