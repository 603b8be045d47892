"""Why a target's runtime cannot run a model, in words."""

from collections.abc import Iterable

from energy_profiler.common import units
from energy_profiler.report import Unsupported

_NAMED_LAYERS = 3


def unsupported_texts(entries: Iterable[Unsupported]) -> list[str]:
    """One for each operator and reason, as in "GELU has no kernel (in act1, act2)"."""
    layers: dict[str, list[str]] = {}
    for entry in entries:
        layers.setdefault(f"{entry.op} {entry.reason}", []).append(entry.layer)
    texts = []
    for cause, names in layers.items():
        others = len(names) - _NAMED_LAYERS
        rest = f" and {units.plural(others, 'other layer')}" if others > 0 else ""
        texts.append(f"{cause} (in {', '.join(names[:_NAMED_LAYERS])}{rest})")
    return texts
