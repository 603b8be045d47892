"""Tell a damaged file from a bug of ours. Only decoding or checking a file's data can find it damaged."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from energy_profiler.errors import ProfileError, first_line
from energy_profiler.readers.request import FETCH_IT


class Damaged(ProfileError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"is truncated or damaged ({cause}); {FETCH_IT}")


def require(condition: object, cause: str) -> None:
    if not condition:
        raise Damaged(cause)


@contextmanager
def decoding() -> Iterator[None]:
    """For code that does nothing but take a file's data apart, where bad data can raise nearly anything."""
    try:
        yield
    except (ProfileError, NameError, ImportError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        raise Damaged(repr(first_line(error))) from error


@contextmanager
def checked_on_failure(check: Callable[[], None]) -> Iterator[None]:
    """For counting, which trusts the file. If it fails and ``check`` finds nothing wrong, the bug is ours.

    So a check that is slow, or needs a large library, costs a sound file nothing.
    """
    try:
        yield
    except ProfileError:
        raise
    except Exception:
        with decoding():
            check()
        raise
