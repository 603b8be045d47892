"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from folders import ROOT
from tflite_files import TFLiteFile

from energy_profiler.cli.dispatch import run
from energy_profiler.zoo import cnnlight

PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{number}")
    for page, text in PAGES.items()
    for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", text, re.M | re.S))
]
# These need measurements, minutes or a particular model, and have tests of their own.
ELSEWHERE = ("measurements.csv", "--host", "--arch timm:", "input_ids=", "--prompt", "--hw ethos-")
COMMANDS = {
    page.name: lines
    for page, text in PAGES.items()
    if (
        lines := [line for line in re.findall(r"^energy-profile .*", text, re.M) if not any(map(line.count, ELSEWHERE))]
    )
}
NET = """
from torch import nn

class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1))

def small():
    return Net()
"""


@pytest.mark.parametrize("code", EXAMPLES)
def test_python_example(code, tmp_path, monkeypatch):
    if "torchvision" in code:
        pytest.importorskip("torchvision")
    monkeypatch.chdir(tmp_path)
    exec(code, {"__name__": "__main__"})


@pytest.fixture(scope="module")
def users_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    (folder / "net.py").write_text(NET)
    net, image = runpy.run_path(folder / "net.py")["Net"](), torch.zeros(1, 3, 96, 96)
    stock = torch.nn.Sequential(*net)
    stock.input_shape = tuple(image.shape)
    torch.save(stock, folder / "model.pt")
    torch.save(net.state_dict(), folder / "weights.pth")
    torch.export.save(torch.export.export(stock, (image,)), folder / "model.pt2")
    (folder / "runs").mkdir()
    for name in ("model.onnx", "runs/a.onnx"):
        torch.onnx.export(stock, (image,), folder / name, dynamo=False)
    tflite = TFLiteFile()
    tflite.conv(tflite.input(1, 8, 8, 3), tflite.weight(4, 1, 1, 3), tflite.weight(4), (1, 8, 8, 4))
    for name in ("model.tflite", "kws.tflite"):
        (folder / name).write_bytes(tflite.to_bytes())
    (folder / "mine.toml").write_text("[operations.float32]\nadd_pj = 1\nmul_pj = 2\n")
    (folder / "times.csv").write_text("model,latency_ms\nmodel.pt,9\nzoo:cnnlight,200\n")
    (folder / "top1.csv").write_text("model,accuracy\nruns/a.onnx,0.9\n")
    assert run([str(folder / "model.pt"), "--input", "1x3x112x112", "-o", str(folder / "main.json")]) == 0
    return folder


@pytest.mark.parametrize("page", COMMANDS)
def test_commands(page, users_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(users_files, tmp_path / "user"))
    for line in COMMANDS[page]:
        if "torchvision:" in line:
            pytest.importorskip("torchvision")
        if "weights.pt " in f"{line} ":
            weights = torch.load("weights.pth") if "--arch" in line else cnnlight().state_dict()
            torch.save(weights, "weights.pt")
            line = line.replace("weights.pt", "weights.pt --input 1x3x96x96")
        if "--init" in line:
            Path("weights.pth").unlink()  # it would need an arch
        assert run(shlex.split(line, comments=True)[1:]) == 0, line


def test_links():
    links = [(page, link) for page, text in PAGES.items() for link in re.findall(r"\]\((?!http)([^)#]+)", text)]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
