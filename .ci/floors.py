"""Prints the lowest version of each dependency but torch, as requirements. They have wheels for Python 3.11."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
for requirement in project["dependencies"]:
    if not requirement.startswith("torch"):
        print(requirement.replace(">=", "=="), '; python_version == "3.11"')
