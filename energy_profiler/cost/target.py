"""What a hardware profile says, in SI units, and what a cost model must answer."""

from collections.abc import Collection, Iterable
from typing import ClassVar, Protocol, Self

from msgspec import Struct

from energy_profiler.common.toml_table import Figure, Table
from energy_profiler.cost.planner import Activations
from energy_profiler.cost.traffic import Traffic
from energy_profiler.ir.graph import Node
from energy_profiler.ir.program import Operator
from energy_profiler.ir.work import Work
from energy_profiler.passes.fuse import Kernel

PROFILE_DTYPES = ("float64", "float32", "float16", "bfloat16", "int32", "int16", "int8")
SILICON = "silicon"  # the class of a profile that prices operations, and no device


class Whole(Struct, frozen=True, gc=False):
    """What a layer's price can depend on in the rest of the model."""

    weight_bytes: int = 0
    batch: int = 1
    prompt_tokens: int = 0  # of a request to a language model
    vocabulary: int = 0


class Load(Struct, gc=False):
    """What one layer asks of a target."""

    model: Whole
    work: list[tuple[Node, Work, float]]  # each node, with a piece of work and how many times that is paid for
    kernels: list[tuple[Kernel, Traffic]]  # those that start in this layer
    counts: dict[str, float]  # of that work, by the fields of Counts, where not zero
    operators: list[Operator] = []  # TensorFlow Lite Micro's, on a target that runs them or is timed by them
    inputs: int = 0  # the elements of the model's inputs, in its first layer


class Spent(Struct, frozen=True, kw_only=True, gc=False):
    """A layer's energy and time. A figure that the cost model cannot give is None."""

    compute_energy_j: float | None = None
    memory_energy_j: float | None = None
    energy_j: float | None = None
    cycles: int | None = None
    latency_s: float | None = None
    mul_energy_j: float | None = None
    add_energy_j: float | None = None


class CostModel(Protocol):
    """How one kind of hardware turns work into energy and time. Each is a file in ``models/``."""

    tables: ClassVar[tuple[str, ...]]  # those of a profile that it reads. A profile with the first is of this kind.
    covers_device: ClassVar[bool]  # whether its energy is a device's whole draw, not its operations' alone

    @classmethod
    def read(cls, file: Table, assumptions: list[str]) -> Self: ...

    @property
    def dtypes(self) -> Collection[str]:
        """Those that it prices apart from the profile's own."""

    def price(self, load: Load, hardware: "Hardware") -> Spent: ...

    def notes(self, kernels: list[Kernel]) -> Iterable[str]:
        """What the report must say about the price of this model."""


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
    borrowed_from: str = ""  # the profile that these are of, if they are not this one's

    @property
    def is_borrowed(self) -> bool:
        """One family cannot be left out, so its errors are other boards'."""
        return self.families < 2 or bool(self.borrowed_from)


class Hardware(Struct, frozen=True):
    id: str
    name: str
    runtime: str | None
    device_class: str | None
    core: str | None
    dtype: str  # what a model is deployed in when the profile lacks the model's own dtype
    model: CostModel
    power_w: float | None
    sleep_w: float | None
    cache_bytes: int | None
    activations: Activations
    accuracy: Accuracy | None
    flash_bytes: int | None
    ram_bytes: int | None
    figures: tuple[Figure, ...]
    sources: tuple[str, ...]  # those of the figures, as a report gives them
    assumptions: tuple[str, ...]
    digest: str = ""
    low_bit_digest: str = ""
    like: str | None = None  # the shipped profile that it starts from
    bank_bytes: int | None = None  # the largest stretch of RAM
    runtime_flash_bytes: int | None = None  # what its runtime takes, whatever the model
    runtime_ram_bytes: int | None = None
    ram_error: float | None = None
    runs_tflm: bool = False  # TensorFlow Lite Micro then sets its memory and its operators, whatever times them
    kernel_library: str | None = None  # the interpreter's library of kernels, if not CMSIS-NN
    memory_bytes_per_s: float | None = None  # of the memory that holds the weights
    input_bytes_per_s: float | None = None  # at which inputs arrive, where that is part of the time

    @property
    def clock_mhz(self) -> float | None:
        return next((figure.value for figure in self.figures if figure.key == "clock.frequency_mhz"), None)

    @property
    def group(self) -> str:
        """Its class, which a profile need not state."""
        if self.device_class:
            return self.device_class
        if not self.model.covers_device:
            return SILICON
        return "npu" if "npu" in self.model.tables else "microcontroller"

    @property
    def is_unmeasured(self) -> bool:
        """Whether its estimate rests on other boards' measurements alone."""
        return bool(self.accuracy and (not self.accuracy.measurements or self.accuracy.borrowed_from))

    def supports(self, dtype: str) -> bool:
        return dtype == self.dtype or dtype in self.model.dtypes

    def drawn_j(self, latency_s: float | None) -> float | None:
        """What the device draws in that time."""
        return latency_s * self.power_w if latency_s is not None and self.power_w else None
