"""What every command does alike."""

import json
import os
import subprocess
import sys

import pytest
import torch
from torch import nn

from energy_profiler.cli.dispatch import run


@pytest.mark.parametrize(("line", "status"), [("--help", 0), ("sweep -h", 0), ("--version", 0), ("hardware no", 2)])
def test_a_closed_pipe_does_not_change_the_status(line, status):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "energy_profiler", *line.split()], stdout=writer, stderr=writer)
    os.close(writer)
    assert done.returncode == status


@pytest.mark.parametrize(("typed", "meant"), [("swep", "sweep"), ("Compare", "compare"), ("papers", "paper")])
def test_a_mistyped_command(typed, meant, capfd):
    assert run([typed, "model.pt"]) == 2
    assert f"energy-profile {meant}?" in capfd.readouterr().err


def test_compare_takes_a_glob(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    for width in (2, 3):
        torch.save(nn.Linear(4, width), f"é {width}.pt")
    assert run(["compare", "é *.pt", "--format", "json"]) == 0
    assert [report["totals"]["macs"] for report in json.loads(capfd.readouterr().out)["reports"]] == [8, 12]


@pytest.mark.parametrize("model", ["net", "net/model.pt"])
def test_the_output_may_not_replace_a_models_config(model, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net").mkdir()
    torch.save(nn.Linear(4, 2), "net/model.pt")
    (tmp_path / "net/config.json").write_text("{}")
    assert run([model, "-o", "net/config.json"]) == 2
    assert "part of the model" in capfd.readouterr().err
    assert (tmp_path / "net/config.json").read_text() == "{}"
