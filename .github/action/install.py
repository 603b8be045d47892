"""Installs the Action's command in an environment of its own, and names it in the step's output.

That environment sees the packages of the Python that runs this file, and changes none of them.
"""

import os
import re
import site
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import venv
from importlib.util import find_spec
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((SOURCE / "pyproject.toml").read_text("utf-8"))["project"]


def make_environment() -> Path:
    """The folder of its programs."""
    home = tempfile.mkdtemp(prefix="energy-profiler-", dir=os.environ.get("RUNNER_TEMP"))
    venv.create(home, with_pip=True, symlinks=os.name != "nt")
    places = sysconfig.get_paths("venv", {"base": home, "platbase": home})
    theirs = [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages()
    lines = (f"import site; site.addsitedir({folder!a})\n" for folder in theirs)  # which follows editable installs
    Path(places["purelib"], "users-packages.pth").write_text("".join(lines), "ascii")
    return Path(places["scripts"])


def needs_torch(command: Path, config: str) -> bool:
    """The check itself knows best which models do, and takes under a second to say so."""
    words = [command, "check", "--format", "json", *(["--config", config] if config else [])]
    done = subprocess.run(words, capture_output=True)
    return b"this needs torch," in done.stdout + done.stderr


def cpu_builds(pip: list[str], index: str) -> list[str]:
    """Options that make pip prefer them. It would retry an index that is out of reach for every package."""
    if not index:
        return []
    words = [*pip, "index", "versions", "torch", "--index-url", index, "--retries", "1", "--timeout", "10"]
    if newest := re.search(rb"([\d.]+)\+cpu", subprocess.run(words, capture_output=True).stdout):
        return ["--extra-index-url", index, f"torch<={newest[1].decode()}"]  # or a newer CUDA build would win
    print("::notice::torch-index has no CPU build of torch within reach, so pip takes its usual one", flush=True)
    return []


def main() -> None:
    known = PROJECT["optional-dependencies"]
    extras = os.environ.get("EXTRAS", "").replace(",", " ").split()
    if unknown := [extra for extra in extras if extra not in known]:
        raise ValueError(f"there is no extra {unknown[0]!r}; give any of torchvision, timm, hf, gguf and ethos-u")
    programs = make_environment()
    command = programs / "energy-profile"
    pip = [str(programs / "python"), "-I", "-m", "pip", "--disable-pip-version-check"]
    install = [*pip, "install", "-q", "--no-compile"]  # a check imports few of the files
    wanted = [*PROJECT["dependencies"], *(each for extra in extras for each in known[extra])]
    subprocess.run([*install, "--no-deps", SOURCE], check=True)
    if set(extras) <= {"ethos-u"}:  # the others are libraries of PyTorch models
        light = [each for each in wanted if not each.startswith("torch")]
        subprocess.run([*install, "--no-warn-conflicts", *light], check=True)
        # The user's own torch is kept, if it is recent enough.
        if not find_spec("torch") and not needs_torch(command, os.environ.get("CONFIG", "")):
            wanted = []
    if wanted:
        subprocess.run([*install, *cpu_builds(pip, os.environ.get("TORCH_INDEX", "")), *wanted], check=True)
    with Path(os.environ["GITHUB_OUTPUT"]).open("a", encoding="utf-8") as output:
        print(f"command={command.as_posix()}", file=output)


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        print(f"error: cannot install energy-profiler: {error}", file=sys.stderr)
        sys.exit(2)  # 1 would mean over budget
