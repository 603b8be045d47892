"""Notices values that pass through Python, NumPy or native code, where no operator shows the dependence."""

from __future__ import annotations

from collections.abc import Iterable

from torch import Tensor

from energy_profiler.capture.phantom import Track
from energy_profiler.graph import ACTIVATION, BLANK, FLOATS, Move, Unknown, Value
from energy_profiler.lowering.builder import Builder, tensor

FROM_PYTHON = ("lift_fresh", "full", "new_full", "full_like", "scalar_tensor")


class Outside:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._exported: dict[Value, None] = {}
        self.has_seen_values = False  # whether the model has looked at values that depend on its input
        self.makes_inputs = False  # whether the model is given no tensors at all

    def note_export(self, value: Value) -> None:
        if value.role == ACTIVATION:
            self.has_seen_values = True
            if value.dtype in FLOATS:
                self._exported[value] = None
        elif value.storage.fill:  # the array may be written to
            self._builder.overwrite(value, tensor(value.shape, value.dtype, value.role))

    def from_python(self, like: Value) -> Value:
        """Once Python has seen an activation's values, a tensor that it makes may depend on them."""
        if self._exported and like.dtype in FLOATS and like.elements > 1:
            return self._unseen_work(like)
        return self._builder.emit(Move("copy"), (), like.shape, like.dtype, ACTIVATION)

    def note_writes(self, tracks: Iterable[Track]) -> bool:
        """Whether a blank tensor no longer holds one number, so that something has filled it by its address."""
        noticed = False
        for track in tracks:
            real: Tensor | None = track.tensor() if track.tensor and track.value.role == BLANK else None
            if real is not None and real.numel() and real.is_floating_point() and real.min() < real.max():
                self._builder.overwrite(track.value, self._unseen_work(track.value))
                noticed = True
        return noticed

    def _unseen_work(self, like: Value) -> Value:
        sources, self._exported = tuple(self._exported), {}
        return self._builder.emit(Unknown("code outside PyTorch"), sources, like.shape, like.dtype, ACTIVATION)
