"""Put simulated coefficients in a built-in profile."""

import re
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "hardware_profiles"


def write(profile: str | Path, table: str, numbers: dict[str, float]) -> None:
    """Each key must be in the table already, as a plain number or as ``{ value = ... }``. The rest is kept."""
    path = profile if isinstance(profile, Path) else FOLDER / f"{profile}.toml"
    before, header, rest = path.read_text("utf-8").partition(f"\n[{table}]\n")
    for key, number in numbers.items():
        rest, found = re.subn(rf"(?m)^({key} = (?:{{ value = )?)[-+.\de]+", rf"\g<1>{number:g}", rest, count=1)
        if not found:
            raise KeyError(f"{path.name} has no {key} under [{table}]")
    path.write_text(before + header + rest, "utf-8")
