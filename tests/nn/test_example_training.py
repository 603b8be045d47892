"""A few steps of the training example, on a corner of the digits."""

import re
import runpy
from collections import Counter

import pytest
from folders import ROOT

import energy_profiler as ep
from energy_profiler.zoo import NAMED

pytest.importorskip("sklearn")
pytest.importorskip("torchvision")

EXAMPLES = ROOT / "examples"
train = runpy.run_path(str(EXAMPLES / "train.py"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Twenty images each of 0, 1 and 2."""
    digits, few = tmp_path_factory.mktemp("digits"), tmp_path_factory.mktemp("few")
    runpy.run_path(str(EXAMPLES / "digits.py"))["write_digits"](digits)
    assert len(list(digits.glob("[0-9]/*.png"))) == 1797
    for label in "012":
        (few / label).mkdir()
        for image in sorted((digits / label).iterdir())[:20]:
            image.rename(few / label / image.name)
    return few


@pytest.mark.parametrize("name", ["addlight", "cnnlight"])
def test_trains_reports_and_saves(name, folder, tmp_path, capsys):
    path = tmp_path / "model.pt"
    train["main"]([str(folder), "--model", name, "--size", "16", "--epochs", "2", "--batch-size", "7", "-o", str(path)])
    printed = capsys.readouterr().out
    assert re.search(r"precision +recall +f1-score", printed)
    matrix = [list(map(int, row.split())) for row in re.findall(r"^\[([\d ]+)\]$", printed, re.M)]
    assert list(map(sum, matrix)) == [6, 6, 6]
    assert f"test accuracy {sum(matrix[i][i] for i in range(3)) / 18:.1%} on 18 images" in printed

    report = ep.profile(path).to_dict()
    assert report["inputs"][0]["shape"] == [1, 3, 16, 16]
    assert report["totals"] == ep.profile(NAMED[name](num_classes=3), (1, 3, 16, 16)).to_dict()["totals"]


def test_split_is_six_three_one_in_every_class():
    labels = [0] * 100 + [1] * 50
    parts = train["split"](labels, [6, 3, 1], seed=0)
    assert sorted(index for part in parts for index in part) == list(range(150))
    assert [Counter(labels[i] for i in part) for part in parts] == [{0: 60, 1: 30}, {0: 30, 1: 15}, {0: 10, 1: 5}]


def test_refuses_before_training(folder, tmp_path, capsys):
    (earlier := tmp_path / "earlier.pt").write_text("an earlier model")
    new = tmp_path / "new.pt"
    mistakes = {
        "exists already": [folder, "-o", earlier],
        "subfolder of": [tmp_path, "-o", new],
        "leave out --size": [folder, "-o", new, "--model", "lenet", "--size", 32],
    }
    for expected, arguments in mistakes.items():
        with pytest.raises(SystemExit, match="2"):
            train["main"](list(map(str, arguments)))
        assert expected in capsys.readouterr().err
    assert earlier.read_text() == "an earlier model"
