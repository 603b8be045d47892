"""Results go to stdout, and everything else to stderr."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TypeVar

from energy_profiler.render.text import printable

Step = TypeVar("Step")


def say(message: str) -> None:
    """One line on stderr, whatever the message holds."""
    try:
        print(printable(message), file=sys.stderr, flush=True)
    except OSError:  # as after 2>&1 | head, which must neither stop the work nor change the exit status
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def say_each(lines: Iterable[str], prefix: str = "") -> None:
    for line in lines:
        say(prefix + line)


def progress(steps: Sequence[Step], label: str) -> Iterable[Step]:
    """A bar on a terminal, and nothing in a log."""
    if not sys.stderr.isatty():
        return steps
    from rich.console import Console
    from rich.progress import track

    return track(steps, label, console=Console(stderr=True), transient=True)


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Divert what a model prints, from Python, from C or from a child process."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)
