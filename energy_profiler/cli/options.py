"""The options that commands share. A field added to a group appears in every command that takes the group."""

import dataclasses
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from energy_profiler.hardware import expand_targets
from energy_profiler.ir.inputs import Input, parse_input
from energy_profiler.passes.what_if import combined
from energy_profiler.render.formats import FORMATS

Verify = Annotated[
    bool, Option("--verify", help="Recount with fvcore, which runs the model, and explain each difference.")
]
Trust = Annotated[
    bool, Option("--trust", help="Open a file that runs its own code, such as TorchScript. Only if you trust it.")
]


@dataclass(frozen=True)
class ModelOptions:
    """How to run and price a model."""

    hw: Annotated[
        list[str] | None,
        Option(
            "--hw",
            metavar="ID|FILE.toml",
            help="Target hardware: a profile's id, your own file, or all. Repeat it for several.  [default: 45nm]",
        ),
    ] = None
    inputs: Annotated[
        list[str] | None,
        Option(
            "--input",
            metavar="SHAPE",
            help="An input, as in 1x3x224x224 or ids=1x128:int64. Repeat it for a model with several.",
        ),
    ] = None
    arch: Annotated[
        str | None,
        Option(
            "--arch",
            metavar="SPEC",
            help="What to build for a file of weights (net.py:Net, timm:NAME); net.py for a saved module's classes.",
        ),
    ] = None
    trust: Trust = False
    what_if: Annotated[
        list[str] | None,
        Option("--what-if", metavar="adder|separable", help="Price the model as if it were built that way."),
    ] = None
    dtype: Annotated[
        list[str] | None, Option("--dtype", metavar="float16|int8", help="Price it as if converted to that dtype.")
    ] = None

    @property
    def targets(self) -> list[str]:
        return expand_targets(self.hw or ["45nm"])

    @property
    def shapes(self) -> tuple[Input, ...]:
        return tuple(map(parse_input, self.inputs or ()))

    @property
    def changes(self) -> tuple[str, ...]:
        return combined(self.what_if or (), self.dtype)

    def keywords(self) -> dict[str, Any]:
        """The keyword arguments of ``api.profile_each``."""
        return {"hw": self.targets, "inputs": self.shapes or None, "arch": self.arch, "trust": self.trust}


@dataclass(frozen=True)
class OutputOptions:
    format: Annotated[
        str | None,
        Option(
            "--format",
            metavar="FORMAT",
            help=f"{', '.join(FORMATS)} (check only).  [default: by -o's extension, or table]",
        ),
    ] = None
    file: Annotated[str | None, Option("-o", "--output", metavar="FILE", help="Write to FILE, not stdout.")] = None


@dataclass(frozen=True)
class RowOptions:
    depth: Annotated[
        int | None,
        Option("--depth", metavar="N", min=1, help="Roll layers up to the first N parts of their names."),
    ] = None
    top: Annotated[
        int | None,
        Option("--top", metavar="N", min=1, help="List the N costliest layers, and the rest as one row."),
    ] = None


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer each dataclass parameter as its fields, and hand the command the dataclass."""
    groups: dict[str, type] = {}
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        if isinstance(parameter.annotation, type) and dataclasses.is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            parameters += inspect.signature(parameter.annotation).parameters.values()
        else:
            parameters.append(parameter)

    def flat(**values: Any) -> None:
        built = {
            name: group(**{field.name: values.pop(field.name) for field in dataclasses.fields(group)})
            for name, group in groups.items()
        }
        command(**values, **built)

    flat.__doc__ = command.__doc__
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    flat.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
    )
    return flat
