"""A training step on a target: what it keeps, and whether the target's figures and runtime cover it."""

from typing import ClassVar, Self

from msgspec import Struct
from msgspec.structs import replace

from energy_profiler.common.toml_table import Table
from energy_profiler.cost.target import Hardware, Load, Spent
from energy_profiler.ir import count
from energy_profiler.ir.graph import ACTIVATION, ROOT_LAYER, Graph
from energy_profiler.passes.fuse import Kernel
from energy_profiler.passes.training.backward import UPDATE
from energy_profiler.report import Training, Unsupported
from energy_profiler.report.cautions import Caution, Topic


class _Unpriced(Struct, frozen=True):
    """Stands in for the cost model of a runtime that cannot train: what never runs has no time or energy."""

    tables: ClassVar[tuple[str, ...]] = ()
    covers_device: ClassVar[bool] = True
    dtypes: ClassVar[tuple[str, ...]] = ("float32", "float16", "bfloat16")

    @classmethod
    def read(cls, file: Table, assumptions: list[str]) -> Self:
        return cls()

    def price(self, load: Load, hardware: Hardware) -> Spent:
        return Spent()

    def notes(self, kernels: list[Kernel]) -> list[str]:
        return []


def for_training(hardware: Hardware) -> tuple[Hardware, list[Unsupported], list[Caution]]:
    """The target without its error bands, which are for inference, and what must be said of it."""
    if hardware.runs_tflm:
        reason = "is beyond TensorFlow Lite Micro, which only runs inference"
        bare = replace(hardware, model=_Unpriced(), runs_tflm=False, core=None, accuracy=None, assumptions=())
        return bare, [Unsupported("training", ROOT_LAYER, reason)], []
    if not hardware.accuracy:
        return hardware, [], []
    text = (
        "This target was measured only on inference, so a training step has no error band. Each gradient is timed "
        "like its forward layer, and the runtime that was measured may not be able to train."
    )
    return replace(hardware, accuracy=None), [], [Caution(Topic.INFERENCE_ONLY, text)]


def figures(graph: Graph) -> Training | None:
    if not graph.is_training:
        return None
    backward = [node for node in graph.nodes if node.is_backward]
    weights = [node.inputs[0] for node in backward if node.op == UPDATE]
    read = {value.storage for node in backward for value in node.inputs if value.role == ACTIVATION}
    kept = read.difference(weights, (value for node in backward for value in node.outputs))
    return Training(
        trained_params=sum(value.elements for value in weights),
        trained_bytes=sum(value.size_bytes for value in weights),
        kept_bytes=sum(value.size_bytes for value in kept),
        backward_terms=sum(count.work(node).terms for node in backward),
    )
