"""Run tasks on the user's executor, or on a Dask cluster."""

import threading
from collections.abc import Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import contextmanager
from itertools import chain, islice

from energy_profiler.errors import ProfileError, first_line
from energy_profiler.jobs.sweep.local import default_workers, run_locally
from energy_profiler.jobs.sweep.task import Finished, Task, reason

_UNKNOWN_WORKERS = 32
_CONNECT_S = 10
# Opening a model changes sys.path and torch's global hooks, so the threads of a process take turns.
_TURN = threading.Lock()


def run_on(executor: Executor, tasks: Iterator[Task], workers: int | None) -> Generator[Finished, None, None]:
    """At most two tasks a worker are in flight. The executor is left open."""
    room = 2 * (workers or getattr(executor, "_max_workers", _UNKNOWN_WORKERS))
    flying: dict[Future[Finished], Task] = {}
    suspects: list[Task] = []
    try:
        while True:
            # A dying worker takes innocent tasks with it, so each is tried again with nothing beside it.
            while suspects and not flying:
                future = _submit(executor, suspects[0])
                if isinstance(error := _failure(future), BrokenExecutor):
                    yield from run_locally(chain(suspects, tasks), default_workers())
                    return
                task = suspects.pop(0)
                yield task.failed(f"its worker failed: {reason(error)}") if error else future.result()
            for task in islice(tasks, 0 if suspects else room - len(flying)):
                flying[_submit(executor, task)] = task
            if not flying:
                return
            for future in wait(flying, return_when=FIRST_COMPLETED).done:
                task = flying.pop(future)
                if _failure(future):
                    suspects.append(task)
                else:
                    yield future.result()
    finally:
        for future in flying:
            future.cancel()


@contextmanager
def dask_executor(address: str) -> Iterator[tuple[Executor, int]]:
    """With the number of tasks that the cluster can run at once, allowing for one that has yet to grow."""
    try:
        from distributed import Client
    except ImportError:
        raise ProfileError('a scheduler needs Dask; run pip install ".[dask]" in the energy-profiler folder') from None
    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ProfileError(
            f"cannot reach the Dask scheduler {address!r}: {first_line(error)}; "
            "give the address that it printed, as in tcp://HOST:8786"
        ) from error
    with client:
        yield client.get_executor(pure=False), max(sum(client.nthreads().values()), _UNKNOWN_WORKERS)


def _submit(executor: Executor, task: Task) -> Future[Finished]:
    try:
        return executor.submit(_run_in_turn, task)
    except Exception as error:
        refused: Future[Finished] = Future()
        refused.set_exception(error)
        return refused


def _failure(future: Future[Finished]) -> BaseException | None:
    wait([future])
    return ProfileError("the task was cancelled") if future.cancelled() else future.exception()


def _run_in_turn(task: Task) -> Finished:
    with _TURN:
        return task.run()
