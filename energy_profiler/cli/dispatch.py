"""Pick the command, run it, and turn any failure into one line."""

import inspect
import os
from collections.abc import Callable, Sequence
from difflib import get_close_matches

import typer

from energy_profiler.cli import commands
from energy_profiler.cli.calibrate import calibrate
from energy_profiler.cli.check import check
from energy_profiler.cli.command import Command
from energy_profiler.cli.options import with_option_groups
from energy_profiler.cli.paper import paper
from energy_profiler.cli.streams import say
from energy_profiler.cli.sweep import sweep
from energy_profiler.errors import ProfileError, explain

_PROGRAM = "energy-profile"
_COMMANDS: dict[str, Callable[..., None]] = {
    "compare": commands.compare,
    "check": check,
    "sweep": sweep,
    "calibrate": calibrate,
    "hardware": commands.hardware,
    "paper": paper,
}


def run(args: Sequence[str]) -> int:
    """The exit status. Without a command's name first, the arguments are those of ``profile``."""
    # Only the chosen command is built, since typer takes a while over each option.
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    if args and args[0] in _COMMANDS:
        name, command, epilog, args = f"{_PROGRAM} {args[0]}", _COMMANDS[args[0]], None, args[1:]
    else:
        name, command, epilog, args = _PROGRAM, commands.profile, _command_list(), args or ["--help"]
    # profile explains a second MODEL better than typer would.
    settings = {"help_option_names": ["-h", "--help"], "allow_extra_args": command is commands.profile}
    app.command(cls=Command, epilog=epilog, context_settings=settings)(with_option_groups(command))
    try:
        if command is commands.profile and not os.path.exists(args[0]):  # noqa: PTH110
            _refuse_near_miss(args[0])
        return typer.main.get_command(app).main(list(args), name, standalone_mode=False) or 0
    except typer.TyperException as error:
        say(f"error: {error.format_message().rstrip('.')}; see {name} --help")
    except Exception as error:  # Python's own status for one is 1, which here means over budget
        say(f"error: {explain(error)}")
    except SystemExit as stop:
        # typer's answer to a closed pipe under --help is 1, which here means over budget.
        if isinstance(stop.__context__, BrokenPipeError) and {"-h", "--help", "--version"} & set(args):
            return 0
        raise
    return 2


def _refuse_near_miss(word: str) -> None:
    if word.isalpha() and (close := get_close_matches(word.lower(), _COMMANDS, 1, 0.75)):
        raise ProfileError(f"there is no file or command {word!r}; did you mean {_PROGRAM} {close[0]}?")


def _command_list() -> str:
    summaries = (
        f"  {name:<11}{inspect.cleandoc(command.__doc__ or '').splitlines()[0]}" for name, command in _COMMANDS.items()
    )
    return "\b\nOther commands, each with its own --help:\n" + "\n".join(summaries)
