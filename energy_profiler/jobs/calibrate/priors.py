"""Where a fit starts for each class of device. These are assumptions; measurements move the fit from them."""

from msgspec import Struct

from energy_profiler.cost.workload import Workload


class DeviceClass(Struct, frozen=True):
    costs: Workload  # in the time of one pointwise MAC
    cache_kib: int | None  # activations beyond this come from slower memory
    spread: float  # how far a runtime's proportions may lie from these, as a log ratio
    fastest_macs_per_s: float = 0  # of a board that is taken to be of this class; an accelerator must say so


def _costs(*, conv3x3: float, depthwise: float, **others: float) -> Workload:
    return Workload(pointwise_mac=1, conv3x3_mac=conv3x3, conv_mac=1, depthwise_mac=depthwise, **others)


# The wider a device's vector units, the more that all but dense products cost beside them.
# On a microcontroller, CMSIS-NN's instructions explain about half of the time, and the other kinds the rest.
CLASSES = {
    "microcontroller": DeviceClass(
        _costs(conv3x3=1, depthwise=4, patch_element=2, output_element=15, weight_element=1.3, fused_element=0.5,
               other_element=3, other_operation=2, spilled_byte=2, operator=4e3, special_operation=10, instruction=2),
        128, 0.5, 7e8,
    ),
    "npu": DeviceClass(
        _costs(conv3x3=1, depthwise=60, patch_element=5, output_element=100, weight_element=400, fused_element=2,
               other_element=200, other_operation=10, spilled_byte=200, operator=4e6, special_operation=500,
               input_element=1000, sigmoid=10),  # they have tables for activations
        8192, 1,
    ),
    "application": DeviceClass(
        _costs(conv3x3=0.4, depthwise=2, patch_element=10, output_element=20, weight_element=5, fused_element=2,
               other_element=8, other_operation=5, spilled_byte=2.5, operator=5e4, special_operation=100,
               sigmoid=20),  # about that many vector instructions, where a power or an erf is a scalar call
        2048, 1, 2e10,
    ),
    "edge-gpu": DeviceClass(
        _costs(conv3x3=0.6, depthwise=50, patch_element=5, output_element=50, weight_element=60, fused_element=5,
               other_element=60, other_operation=10, spilled_byte=1, operator=1e7, special_operation=20,
               input_element=300),
        None, 1,
    ),
    "desktop": DeviceClass(
        _costs(conv3x3=0.7, depthwise=10, patch_element=10, output_element=60, weight_element=30, fused_element=20,
               other_element=30, other_operation=5, spilled_byte=7.5, operator=2e6, special_operation=50),
        32768, 1.5, 5e11,
    ),
    "gpu": DeviceClass(
        _costs(conv3x3=0.7, depthwise=30, patch_element=10, output_element=200, weight_element=30, fused_element=200,
               other_element=200, other_operation=20, spilled_byte=1, operator=2e8, special_operation=20),
        None, 1.5, float("inf"),
    ),
}  # fmt: skip


def class_by_speed(macs_per_s: float) -> str:
    return next(name for name, device in CLASSES.items() if 0 < device.fastest_macs_per_s >= macs_per_s)
