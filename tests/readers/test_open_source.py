"""``file.py:name``."""

import sys

import pytest
import torch
from torch import nn

from energy_profiler.errors import ProfileError
from energy_profiler.readers import open_model

SOURCE = """from torch import nn
class Net(nn.Linear):
    def __init__(self, width=3):
        super().__init__(2, width)
class Wide(Net):
    def __init__(self, width):
        super().__init__(width)
def make():
    print("building")
    return Net()
def broken():
    return 1 / 0
instance = Net()
number = 3
"""


@pytest.fixture
def source(tmp_path):
    (tmp_path / "net.py").write_text(SOURCE)
    return tmp_path / "net.py"


@pytest.mark.parametrize("name", ["Net", "make", "instance"])
def test_class_function_or_instance(source, name, capsys):
    before = sys.path[:], sys.argv[:]
    assert open_model(f"{source}:{name}").module.out_features == 3
    assert (sys.path, sys.argv) == before
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("net", "did you mean Net"),
        ("zzz", "choose from Net, Wide, make, broken, instance"),
        ("Wide", "needs arguments"),
        ("number", "of type int"),
        ("broken", "net.py' line 12 raised ZeroDivisionError"),
    ],
)
def test_wrong_names(source, name, words):
    with pytest.raises(ProfileError, match=words):
        open_model(f"{source}:{name}")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\ndef (", "line 2 raised SyntaxError"),
        ("import not_installed_anywhere", "line 1 raised ModuleNotFoundError"),
        ("import sys\nsys.exit()", "line 2 exits"),
        (
            "import argparse\np = argparse.ArgumentParser()\np.add_argument('data')\np.parse_args()",
            "line 4 exits",
        ),
    ],
)
def test_a_failing_file_gives_one_line(source, text, words, capsys):
    source.write_text(text)
    before = sys.path[:]
    with pytest.raises(ProfileError, match=words):
        open_model(f"{source}:Net")
    assert sys.path == before
    assert capsys.readouterr() == ("", "")


def test_projects_with_the_same_file_names_stay_apart(tmp_path):
    for width in (4, 5):
        folder = tmp_path / str(width)
        (folder / "parts").mkdir(parents=True)
        (folder / "parts" / "sizes.py").write_text(f"ROWS = {width}")
        (folder / "settings.py").write_text(f"COLUMNS = {width}")
        (folder / "net.py").write_text(
            "import torch, settings, parts.sizes\nnet = torch.nn.Linear(settings.COLUMNS, parts.sizes.ROWS)"
        )
        assert open_model(f"{folder}/net.py:net").module.weight.shape == (width, width)


@pytest.mark.parametrize("edited", ["settings.py", "parts/sizes.py"])
def test_an_edit_to_a_file_beside_the_model_is_seen(tmp_path, edited):
    """A notebook or a Dask worker outlives the edit."""
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "sizes.py").write_text("SIZE = 4")
    (tmp_path / "settings.py").write_text("from parts.sizes import SIZE")
    (tmp_path / "net.py").write_text("import torch, settings\nnet = torch.nn.Linear(3, settings.SIZE)")
    assert open_model(f"{tmp_path}/net.py:net").module.out_features == 4
    unedited = sys.modules["settings"]
    open_model(f"{tmp_path}/net.py:net")
    assert sys.modules["settings"] is unedited  # one that registers an operator cannot run twice
    (tmp_path / edited).write_text("SIZE = 1000")
    assert open_model(f"{tmp_path}/net.py:net").module.out_features == 1000


@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1"])
def test_source_as_windows_saves_it(source, encoding):
    cookie = "# coding: latin-1\n" if encoding == "latin-1" else ""
    source.write_text(f"{cookie}# réseau\n{SOURCE}", encoding=encoding, newline="\r\n")
    assert open_model(f"{source}:Net").module.out_features == 3


@pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no colon in a name")
@pytest.mark.parametrize("name", ["zoo:addlight", "net.py:Net", "C:\\model.pt", "12:30.pt"])
def test_a_path_that_exists_is_a_file(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save(nn.ReLU(), tmp_path / name)
    assert type(open_model(name).module) is nn.ReLU
