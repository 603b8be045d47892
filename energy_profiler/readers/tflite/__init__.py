"""TensorFlow Lite (LiteRT) files, read without their weights."""

from functools import partial
from pathlib import Path

from energy_profiler.readers.opened import Declared, OpenedGraph
from energy_profiler.readers.tflite.model import Tensor, read_model
from energy_profiler.readers.tflite.translate import translate


def open_tflite(path: Path) -> OpenedGraph:
    model = read_model(path)
    return OpenedGraph(tuple(_declared(model.tensors[index]) for index in model.inputs), partial(translate, model))


def _declared(tensor: Tensor) -> Declared:
    sizes = tuple("" if axis in tensor.free else size for axis, size in enumerate(tensor.shape))
    # The converter writes 1 for a size that it does not know.
    return Declared(tensor.name, sizes, tensor.dtype, tuple(size if size > 1 else 0 for size in tensor.shape))
