"""From a framework's operators to Graph nodes. Each formula is here once, for every reader."""

from typing import TypeVar

T = TypeVar("T")


def table(*entries: tuple[str, T]) -> dict[str, T]:
    """Map each of the space-separated operator names to its rule."""
    return {name: rule for names, rule in entries for name in names.split()}
