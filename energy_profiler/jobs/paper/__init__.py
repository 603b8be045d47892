"""The papers' tables: what each printed, what its own counts give, and what we count."""

from energy_profiler.errors import ProfileError
from energy_profiler.jobs.paper import addlight, dscnn
from energy_profiler.jobs.paper.figures import Comparison

TABLES = {"table3": addlight.table3, "table4": addlight.table4, "table6": addlight.table6, "dscnn": dscnn.comparison}


def reproduce(name: str | None = None) -> dict[str, Comparison]:
    """Every table, or the one named. ``Table 6`` and ``6`` both name ``table6``."""
    if name is None:
        return {key: count() for key, count in TABLES.items()}
    key = "".join(filter(str.isalnum, name.lower()))
    key = f"table{key}" if key.isdigit() else key
    if key not in TABLES:
        raise ProfileError(f"there is no table {name!r}; choose from {', '.join(TABLES)}")
    return {key: TABLES[key]()}
