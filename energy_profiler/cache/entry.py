"""An entry: the modules that made a graph on one line, then the graph as a graph file holds it."""

from energy_profiler.cache import store
from energy_profiler.cache.key import Key
from energy_profiler.cache.libraries import Libraries, loaded_libraries
from energy_profiler.ir.stored import decode, encode
from energy_profiler.ir.traced import Traced


def load(key: Key) -> Traced | None:
    libraries, _, graph = (store.read(key.name) or b"").partition(b"\n")
    return decode(graph) if graph and Libraries.decode(libraries).are_unchanged() else None


def save(key: Key, traced: Traced) -> None:
    if key.still_holds() and (libraries := loaded_libraries()):
        store.write(key.name, libraries.encode() + b"\n" + encode(traced))
