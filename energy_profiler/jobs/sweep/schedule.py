"""Hands tasks to workers, here or elsewhere, and gives each one's rows exactly once."""

import logging
from collections.abc import Generator, Iterator
from concurrent.futures import CancelledError, Future
from itertools import chain

from energy_profiler.jobs.sweep.local import LocalWorkers, default_workers
from energy_profiler.jobs.sweep.remote import ExecutorWorkers
from energy_profiler.jobs.sweep.task import Finished, Task, reason


def schedule(tasks: Iterator[Task], workers: LocalWorkers | ExecutorWorkers) -> Generator[Finished, None, None]:
    """A dying worker takes innocent tasks with it, so each lost task is tried once more, with nothing beside it."""
    flying: dict[Future[Finished], Task] = {}
    lost: list[Task] = []
    retried = None
    try:
        while not workers.is_broken():
            task = None
            if lost and not flying:
                task = retried = lost.pop(0)
            elif not (lost or retried) and len(flying) < workers.room:
                task = next(tasks, None)
            if task:
                flying[workers.submit(task)] = task
            elif not flying:
                return
            workers.wait(flying, 0 if task else 1)
            for future in [future for future in flying if future.done()]:
                task, error = (
                    flying.pop(future),
                    CancelledError("by the executor") if future.cancelled() else future.exception(),
                )
                if not error:
                    yield future.result()
                elif task is retried and not workers.is_broken():
                    yield task.failed(f"its worker failed: {reason(error)}")
                else:
                    lost.append(task)
                retried = None
    finally:
        workers.close(flying)
    logging.getLogger(__name__).warning("The workers were lost, so the sweep goes on with new ones on this machine.")
    yield from schedule(chain(lost, flying.values(), tasks), LocalWorkers(default_workers()))
