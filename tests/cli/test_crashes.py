"""Status 1 means over budget, so no crash may end with it."""

import os
import shutil
import subprocess
import sys

import pytest
from folders import ROOT
from tflite_files import TFLiteFile

import energy_profiler as ep

WITHIN, OVER = "check m.tflite --max macs=32", "check m.tflite --max macs=31"


@pytest.fixture
def command(tmp_path):
    file = TFLiteFile()
    file.op("FULLY_CONNECTED", [file.input(1, 8), file.weight(4, 8)], (1, 4))
    (tmp_path / "m.tflite").write_bytes(file.to_bytes())

    def run(line, before="", redirect="", **streams):
        # As the installed script does it.
        script = f"import sys\n{before}\nfrom energy_profiler.cli import main\nsys.exit(main())"
        shell = ["sh", "-c", f'"$@" {redirect}', "sh"] if redirect else []
        words = [*shell, sys.executable, "-c", script, *line.split()]
        streams = streams or {"capture_output": True}
        return subprocess.run(words, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)}, text=True, **streams)

    return run


@pytest.mark.parametrize(("module", "line"), [("msgspec", WITHIN), ("torch", "check zoo:addlight --max macs=1")])
def test_a_missing_library_is_named(command, module, line):
    done = command(line, f"sys.modules[{module!r}] = None")
    (said,) = done.stderr.splitlines()
    assert done.returncode == 2 and f"needs {module}" in said and "pip install" in said


@pytest.mark.parametrize("text", ["raise ImportError('DLL load failed')", "def (", "raise SystemExit(1)"])
def test_a_broken_library(command, tmp_path, text):
    (tmp_path / "msgspec.py").write_text(text)
    done = command(WITHIN)
    assert done.returncode == 2 and len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize("error", ["KeyError", "SystemExit(1)", "BaseException", "UnicodeError"])
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_failure_while_writing(command, error, is_shared):
    before = f"""
from energy_profiler.cli.destination import Destination
from energy_profiler.common import process
def fail(*_):
    process.is_ours = {not is_shared}
    raise {error}
Destination.write = fail"""
    done = command(OVER, before)
    assert done.returncode == 2 and len(done.stderr.splitlines()) == 1


@pytest.mark.skipif(not (shutil.which("sh") and os.path.exists("/dev/full")), reason="needs /dev/full")  # noqa: PTH110
@pytest.mark.parametrize(
    ("line", "redirect", "status"),
    [
        (WITHIN, "2>&-", 0),
        (WITHIN, "2>/dev/full", 0),
        (WITHIN, ">&-", 2),
        (WITHIN, ">/dev/full", 2),
        (WITHIN, ">/dev/full 2>&1", 2),
        (WITHIN, "<&- >&- 2>&-", 2),
        ("check absent.tflite --max macs=1", "2>/dev/full", 2),
        (f"{WITHIN} --baseline b.json --update", "2>/dev/full", 0),
    ],
)
def test_closed_and_full_streams(command, line, redirect, status):
    as_after_users_code = "from energy_profiler.common import process; process.claim = process.share"
    assert command(line, as_after_users_code, redirect).returncode == status


@pytest.mark.parametrize(("line", "status"), [(WITHIN, 0), (OVER, 1)])
def test_a_reader_that_left_does_not_change_the_verdict(command, line, status):
    reader, writer = os.pipe()
    os.close(reader)
    done = command(line, stdout=writer, stderr=writer)
    os.close(writer)
    assert done.returncode == status


@pytest.mark.skipif(sys.platform != "linux", reason="only a forked worker inherits the fault")
@pytest.mark.parametrize("fault", ["os._exit(1)", "sys.exit(1)", "{}[0]"])
def test_a_sweep_whose_workers_crash(command, tmp_path, fault):
    shutil.copy(tmp_path / "m.tflite", tmp_path / "n.tflite")
    before = f"import os\nfrom energy_profiler.jobs.sweep.task import Task\nTask.run = lambda _: {fault}"
    assert command("sweep m.tflite n.tflite --jobs 2 --max macs=32", before).returncode == 2


def test_every_public_name_loads():
    assert all(getattr(ep, name).__name__ == name and name in dir(ep) for name in ep.__all__)
    assert not hasattr(ep, "absent")
