"""What a hardware profile says, in SI units."""

from msgspec import Struct

from energy_profiler.common.toml_table import Figure
from energy_profiler.cost.workload import Workload


class PerOperation(Struct, frozen=True):
    add: float
    mul: float
    compare: float
    special: float


class Memory(Struct, frozen=True):
    name: str
    size_bytes: int | None  # None: unbounded
    energy_j_per_byte: float


class Activations(Struct, frozen=True):
    """How a runtime lays activations out in RAM."""

    folds_padding: bool = True
    overlap: float = 0.0  # the share of the smaller of a convolution's input and output that lies over the other
    scratch_bytes: int = 0


class Accuracy(Struct, frozen=True):
    """What a profile was fitted on, and its relative errors on models that were left out of the fit."""

    measurements: int
    families: int
    macs: tuple[int, int]  # the least and the most
    batch: tuple[int, int]
    layers: tuple[str, ...]  # the kinds of contraction in the measured models
    latency_error: float | None  # the median
    latency_band: float | None  # nine in ten were within a factor of 1 + this
    energy_error: float | None
    energy_band: float | None


class Hardware(Struct, frozen=True):
    id: str
    name: str
    runtime: str | None
    device_class: str | None
    dtype: str  # what a model is deployed in when the profile lacks the model's own dtype
    energy_j: dict[str, PerOperation]  # by dtype; empty for a board priced by its power
    cycles: PerOperation | None
    cycle_s: float | None
    power_w: float | None
    sleep_w: float | None
    latency_s: Workload | None  # for one of each kind of work, on a measured board
    cache_bytes: int | None
    activations: Activations
    accuracy: Accuracy | None
    memories: tuple[Memory, ...]  # smallest first
    flash_bytes: int | None
    ram_bytes: int | None
    figures: tuple[Figure, ...]
    sources: tuple[str, ...]  # those of the figures, as a report gives them
    assumptions: tuple[str, ...]
    digest: str = ""
