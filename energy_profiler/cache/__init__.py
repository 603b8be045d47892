"""Keep a deployed model between runs of the command, so that the next one imports no torch.

A stale answer is worse than a slow one, so whatever is in doubt is traced again.
"""

import os
from collections.abc import Callable
from contextlib import suppress

from energy_profiler.common import process
from energy_profiler.ir.traced import Traced
from energy_profiler.spec import Spec

_QUICK = (".tflite", ".onnx", ".pt2", ".graph")  # these need no torch, so they are spared even the cache's imports


def cached(spec: Spec, trace: Callable[[], Traced]) -> Traced:
    """What ``trace`` gives for ``spec``. No failure of the cache's is the user's concern."""
    if not process.is_ours or not isinstance(spec.model, str | os.PathLike) or os.fspath(spec.model).endswith(_QUICK):
        return trace()
    from energy_profiler.cache import entry, store
    from energy_profiler.cache.key import key_of

    key = None
    with suppress(Exception):
        if store.folder() and (key := key_of(spec)) and (found := entry.load(key)):
            return found
    traced = trace()
    with suppress(Exception):
        if key and process.is_ours:
            entry.save(key, traced)
    return traced
