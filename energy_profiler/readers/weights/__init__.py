"""Find the architecture for a file that holds only weights. Importing this loads no torch."""

from collections.abc import Collection

from energy_profiler.errors import ProfileError
from energy_profiler.readers.opened import Build, OpenedModule
from energy_profiler.readers.weights.keys import Shapes, is_quantised, tidy

__all__ = ["Shapes", "fit"]


def fit(
    shapes: Shapes,
    arch: str | None,
    command: str,
    build: Build,
    layers: Collection[str] = (),
) -> OpenedModule:
    """The model that ``shapes`` belong to: ``arch`` if it is given, else a recognised one.

    ``build`` opens any MODEL, and ``command`` starts the commands that messages suggest. ``layers`` are the
    keys of the state dict's ``_metadata``, if it has any. A ProfileError's text continues after the file's name.
    """
    shapes = tidy(shapes)
    # Quantised weights do not say which layers were fused, or what runs in integers between them.
    if is_quantised(shapes) and not (arch and ".py" in arch.lower()):
        raise ProfileError(
            "holds quantised weights; return the converted model from a function in a Python file, "
            f"and run {command} --arch net.py:FUNCTION"
        )
    if arch:
        from energy_profiler.readers.weights.named import fit_named

        return fit_named(shapes, arch, build)

    from energy_profiler.readers.weights.recognise import recognise

    return recognise(shapes, layers, command, build)
