"""The options that commands share. A field added to a group appears in every command that takes the group."""

import dataclasses
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from energy_profiler.render.formats import FORMATS
from energy_profiler.spec import OPTIONS

_KEYWORD = inspect.Parameter.KEYWORD_ONLY

Verify = Annotated[
    bool, Option("--verify", help="Recount with fvcore, which runs the model, and explain each difference.")
]
_FLAGS: dict[str, Any] = {
    option.key: Annotated[option.type | None, Option(option.flag, metavar=option.metavar, help=option.help)]
    for option in OPTIONS.values()
}
Trust = Annotated[bool, Option("--trust", help=OPTIONS["trust"].help)]


class ModelOptions(dict[str, Any]):
    """Those options of a Spec that the user gave, as written, by their keys."""

    __signature__ = inspect.Signature(
        [inspect.Parameter(key, _KEYWORD, default=None, annotation=flag) for key, flag in _FLAGS.items()]
    )

    def __init__(self, **values: Any) -> None:
        super().__init__({key: value for key, value in values.items() if value})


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
    """Show typer each group of options as its members, and hand the command the group."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        if parameter.annotation is ModelOptions or dataclasses.is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            parameters += inspect.signature(parameter.annotation).parameters.values()
        else:
            parameters.append(parameter)

    def flat(**values: Any) -> None:
        built = {
            name: group(**{key: values.pop(key) for key in inspect.signature(group).parameters})
            for name, group in groups.items()
        }
        command(**values, **built)

    flat.__doc__ = command.__doc__
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    flat.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [parameter.replace(kind=_KEYWORD) for parameter in parameters]
    )
    return flat
