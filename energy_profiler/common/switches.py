"""Settings of the whole process, changed for a while and then put back."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def garbage_collection(is_on: bool) -> Iterator[None]:
    was_on = gc.isenabled()
    (gc.enable if is_on else gc.disable)()
    try:
        yield
    finally:
        (gc.enable if was_on else gc.disable)()


@contextmanager
def no_logging(up_to: int) -> Iterator[None]:
    import logging  # which a TFLite file's profile never needs

    before = logging.root.manager.disable
    logging.disable(max(before, up_to))
    try:
        yield
    finally:
        logging.disable(before)
