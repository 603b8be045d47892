"""A bug of ours is called one, and is never blamed on the user's file."""

import pytest
from tflite_files import TFLiteFile

import energy_profiler as ep
from energy_profiler import api
from energy_profiler.cli.dispatch import run


def planted(kind):
    def fail(*args, **kwargs):
        raise kind("planted")

    return fail


@pytest.fixture
def tflite_file(tmp_path):
    file = TFLiteFile()
    file.op("FULLY_CONNECTED", [file.input(1, 8), file.weight(4, 8)], (1, 4))
    (tmp_path / "model.tflite").write_bytes(file.to_bytes())
    return tmp_path / "model.tflite"


@pytest.mark.parametrize("command", [[], ["compare", "model.tflite"], ["check", "--max", "macs=1"]])
def test_a_command_calls_a_bug_a_bug(command, tflite_file, monkeypatch, capfd):
    monkeypatch.chdir(tflite_file.parent)
    monkeypatch.setattr(api, "trace_graph", planted(KeyError))
    assert run([*command, "model.tflite"]) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert "a bug in energy-profiler at api.py:" in line
    assert "KeyError" in line
    with pytest.raises(KeyError):
        ep.profile(tflite_file)
