"""Send a model file to its reader, or say what it is and what to do instead."""

from msgspec.structs import replace

from energy_profiler.errors import ProfileError
from energy_profiler.readers.graph_file import open_graph_file
from energy_profiler.readers.opened import OpenedGraph, OpenedModule
from energy_profiler.readers.request import Request
from energy_profiler.readers.sniff import Kind, refusal, sniff

_GRAPHS = (Kind.ONNX, Kind.TFLITE, Kind.PT2)


def open_file(request: Request) -> OpenedModule | OpenedGraph:
    """A reader's error has no subject ("is damaged"), so the file's name is put before it here."""
    kind, name = sniff(request.path), repr(str(request.path))
    try:
        if (reason := refusal(kind)) or not isinstance(kind, Kind):
            raise ProfileError(reason)
        if kind is Kind.GRAPH:
            return open_graph_file(request)
        if kind is Kind.GGUF:
            from energy_profiler.readers.gguf import open_gguf

            return open_gguf(request)
        if kind in _GRAPHS:
            return _open_graph(request, kind)
        from energy_profiler.readers.saved import folder, open_saved

        if kind is Kind.FOLDER and (exported := folder.exported_model(request)):
            return _open_graph(replace(request, path=exported), Kind.ONNX)
        return open_saved(request, kind)
    except ProfileError as error:
        # A path in a suggested command may hold a line break.
        raise ProfileError(f"{name} {error}".replace("\n", r"\n")) from error.__cause__


def _open_graph(request: Request, kind: Kind) -> OpenedGraph:
    if request.arch:
        raise ProfileError(f"holds its own architecture and takes no --arch; run: {request.command()}")
    if kind is Kind.ONNX:
        from energy_profiler.readers.onnx import open_onnx

        return replace(open_onnx(request.path), is_deployable=True)
    if kind is Kind.TFLITE:
        from energy_profiler.readers.tflite import open_tflite

        return replace(open_tflite(request.path), is_deployable=True)
    from energy_profiler.readers.pt2 import open_pt2

    return open_pt2(request.path)
