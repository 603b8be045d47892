"""Lists files, and tells by their content whether they are as they were."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from threading import Thread

from energy_profiler.common.stamps import stamp

_PART_BYTES = 2**24
_READ_BYTES = 2**18
_MOST_THREADS = 4


def under(folder: str) -> Iterator[os.DirEntry[str]]:
    """Everything at any depth, in a fixed order. A link is listed and not followed."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name != "__pycache__":
            yield entry
            if entry.is_dir(follow_symlinks=False):
                yield from under(entry.path)


def digest(paths: Sequence[str]) -> str:
    """Of every byte. Large files are hashed in parts, on several cores."""
    sizes = [stamp(path).size for path in paths]
    parts = [(path, start) for path, size in zip(paths, sizes, strict=True) for start in range(0, size, _PART_BYTES)]
    pending, done = iter(parts), dict[tuple[str, int], bytes]()

    def work() -> None:
        buffer = memoryview(bytearray(_READ_BYTES))
        for path, start in pending:
            try:
                done[path, start] = _part(path, start, buffer)
            except OSError:  # the part is then missed below, in the caller's thread
                return

    count = min(os.cpu_count() or 1, _MOST_THREADS, 1 + sum(sizes) // _PART_BYTES)
    helpers = [Thread(target=work, daemon=True) for _ in range(count - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    return hashlib.sha256(repr(sizes).encode() + b"".join(done[part] for part in parts)).hexdigest()


def _part(path: str, start: int, buffer: memoryview) -> bytes:
    hashed, left = hashlib.sha256(), _PART_BYTES
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        file.seek(start)
        while count := file.readinto(buffer[:left]):
            hashed.update(buffer[:count])
            left -= count
    return hashed.digest()
