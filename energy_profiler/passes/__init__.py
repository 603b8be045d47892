"""Graph to Graph: from the model as it was written to the model as it would be deployed."""

from energy_profiler.ir.graph import Graph
from energy_profiler.passes.adders import find_adders
from energy_profiler.passes.canonicalise import canonicalise
from energy_profiler.passes.dtypes import apply_quantise_marks
from energy_profiler.passes.fold import fold
from energy_profiler.passes.recognise import recognise


def deploy(graph: Graph) -> Graph:
    return canonicalise(fold(apply_quantise_marks(find_adders(recognise(graph)))))
