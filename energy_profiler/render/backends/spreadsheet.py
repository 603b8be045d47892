"""Records as CSV that a spreadsheet opens without running anything."""

import csv
import io
from collections.abc import Mapping, Sequence

from energy_profiler.render.text import printable

Record = Mapping[str, object]


def write(records: Sequence[Record]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(record.keys() for record in records[:1])
    writer.writerows(map(_field, record.values()) for record in records)
    return text.getvalue()


def _field(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        text = printable(value)
        return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return value
