"""What to build into the firmware of a target that runs TensorFlow Lite Micro."""

from energy_profiler.render.document import Fact
from energy_profiler.report import Report


def facts(report: Report) -> list[Fact]:
    """Nothing for a model that cannot run, whose arena would be no use."""
    if not (firmware := report.firmware) or report.unsupported:
        return []
    calls = " ".join(f"resolver.{method}();" for method in firmware.operators)
    found = [
        Fact("Arena", f"constexpr int kTensorArenaSize = {report.totals.peak_ram_bytes};  // alignas(16)"),
        Fact("Resolver", f"tflite::MicroMutableOpResolver<{len(firmware.operators)}> resolver; {calls}".rstrip()),
    ]
    if variables := firmware.resource_variables:
        found.append(Fact("Variables", f"tflite::MicroResourceVariables::Create(allocator, {variables})"))
    return found
