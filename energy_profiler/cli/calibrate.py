"""The ``calibrate`` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from energy_profiler.cli.destination import Destination
from energy_profiler.cli.options import Trust
from energy_profiler.cli.streams import progress, say, stdout_to_stderr
from energy_profiler.errors import ProfileError


def calibrate(
    table: Annotated[Path | None, Argument(metavar="TIMES.csv", hidden=True)] = None,
    output: Annotated[
        Path | None,
        Option(
            "-o", "--output", metavar="FILE.toml", help="The profile to write. One that exists keeps its other keys."
        ),
    ] = None,
    like: Annotated[
        str | None, Option("--like", metavar="ID", help="Start from this board's profile; best with few rows.")
    ] = None,
    dtype: Annotated[
        str | None, Option("--dtype", metavar="DTYPE", help="What the board ran the models in, if not their own dtype.")
    ] = None,
    host: Annotated[bool, Option("--host", help="Time small models on this machine, in place of a CSV file.")] = False,
    trust: Trust = False,
) -> None:
    """Fit a profile to your own board's measurements.

    The CSV file has the columns model, input and latency_ms, and may have energy_uj,
    activation_ram_kib and family. The error on models left out of the fit is printed.

    \b
    Examples:
      energy-profile calibrate times.csv -o board.toml
      energy-profile calibrate three-rows.csv --like stm32h747 -o board.toml
      energy-profile calibrate --host -o laptop.toml
    """
    if host == (table is not None) or output is None:
        raise ProfileError(
            "give either a CSV file or --host, and -o, as in: energy-profile calibrate times.csv -o board.toml"
        )
    many = output.is_dir()
    if not many and output.suffix.lower() != ".toml":
        raise ProfileError(f"the output {str(output)!r} will be a hardware profile; end its name in .toml")
    if not many:
        Destination(str(output), "table", [str(table)])

    from energy_profiler.common.text_files import read_text, with_line_ends_of
    from energy_profiler.hardware import load_facts
    from energy_profiler.jobs.calibrate import job
    from energy_profiler.jobs.calibrate.document import replaced, with_fit
    from energy_profiler.jobs.calibrate.measurements import read_measurements
    from energy_profiler.render.formats import Subject
    from energy_profiler.render.views import calibration_layout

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
    with stdout_to_stderr():
        if table:
            models, citation = job.trace_all(rows, trust, progress), f"Measurements in {table.name}."
        else:
            rows, models, runtime = job.time_host(progress)
            citation = f"Timed by energy-profile calibrate --host, under {runtime}."
    fits = job.fit_folder(rows, models, output) if many else [job.fit_one(rows, models, output, like, dtype)]
    for fitted in fits:
        path = output / f"{fitted.hardware.id}.toml" if many else output
        before = read_text(path) if path.exists() else ""
        text = with_fit(before, fitted, citation)
        Destination(str(path), "table", []).write(with_line_ends_of(path, text))
        if settings := replaced(before, text):
            say(f"replaced in {path}: {', '.join(settings)}")
    for line in job.doubted_rows(rows, models):
        say(f"warning: {line}")
    Destination(None, "table", []).show(Subject(lambda: calibration_layout.layout(fits, str(output)), dict, list))
