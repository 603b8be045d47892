"""A calibration from start to finish: from measurements to the text of each profile."""

from collections.abc import Sequence
from pathlib import Path

from energy_profiler.common.text_files import read_text, with_line_ends_of
from energy_profiler.errors import ProfileError
from energy_profiler.hardware import load_facts
from energy_profiler.jobs.calibrate import job
from energy_profiler.jobs.calibrate.boards import Fitted
from energy_profiler.jobs.calibrate.document import replaced, with_fit
from energy_profiler.jobs.calibrate.measurements import read_measurements

NewFile = tuple[Path, str, Sequence[str]]  # where it goes, its text, and the user's settings that it replaces


def run_calibration(
    table: Path | None, output: Path, like: str | None, dtype: str | None, trust: bool, progress: job.Progress
) -> tuple[list[Fitted], list[NewFile], list[str]]:
    """Without a table, this machine is timed. Last come the warnings about rows whose count is in doubt."""
    many = output.is_dir()
    rows = read_measurements(table) if table else []
    targets = {row.target for row in rows}
    if many and (like or dtype or not rows or not all(targets)):
        raise ProfileError(f"the output {str(output)!r} is a folder; give -o a file name, as in board.toml")
    if not many:
        load_facts(output)  # a fault in it should not wait for the slow part
        if len(targets) > 1:
            raise ProfileError(
                f"{table} has several targets; keep the rows of one, or give -o a folder of their profiles"
            )
    if table:
        models, citation = job.trace_all(rows, trust, progress), f"Measurements in {table.name}."
    else:
        rows, models, runtime = job.time_host(progress)
        citation = f"Timed by energy-profile calibrate --host, under {runtime}."
    fits = job.fit_folder(rows, models, output) if many else [job.fit_one(rows, models, output, like, dtype)]
    files: list[NewFile] = []
    for fitted in fits:
        path = output / f"{fitted.hardware.id}.toml" if many else output
        before = read_text(path) if path.exists() else ""
        text = with_fit(before, fitted, citation)
        files.append((path, with_line_ends_of(path, text), replaced(before, text)))
    return fits, files, job.doubted_rows(rows, models)
