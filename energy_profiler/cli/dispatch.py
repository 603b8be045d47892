"""Pick the command, run it, and turn any failure into one line."""

import os
from collections.abc import Callable, Sequence
from importlib import import_module

from energy_profiler.cli.command import HELP, Command, Exit, Option, UsageError
from energy_profiler.cli.destination import Destination
from energy_profiler.cli.streams import say
from energy_profiler.errors import ProfileError, explain

_PROGRAM = "energy-profile"
# The module under cli/ that has each command's function. Only the chosen one is imported.
_COMMANDS = {
    "compare": "commands",
    "check": "check",
    "sweep": "sweep",
    "calibrate": "calibrate",
    "hardware": "commands",
    "paper": "paper",
}
_VERSION = Option("--version", help="Show the version and exit.")


def run(args: Sequence[str]) -> int:
    """The exit status. Without a command's name first, the arguments are those of ``profile``."""
    chosen = args[0] if args and args[0] in _COMMANDS else None
    name = f"{_PROGRAM} {chosen}" if chosen else _PROGRAM
    try:
        if chosen:
            _run(name, Command(_function(chosen)), args[1:])
        else:
            if args and not os.path.exists(args[0]):  # noqa: PTH110
                _refuse_near_miss(args[0])
            _run(name, Command(_function("profile"), _VERSION), args or ["--help"])
        return 0
    except Exit as stop:
        return stop.status
    except KeyboardInterrupt:
        return 130
    except UsageError as error:
        say(f"error: {error}; see {name} --help")
    except Exception as error:  # Python's own status for one is 1, which here means over budget
        say(f"error: {explain(error)}")
    return 2


def _function(name: str) -> Callable[..., None]:
    function: Callable[..., None] = getattr(import_module(f"{__package__}.{_COMMANDS.get(name, 'commands')}"), name)
    return function


def _run(name: str, command: Command, words: Sequence[str]) -> None:
    given = command.parse(words)
    if HELP in given:
        from energy_profiler.cli.help import help_text

        Destination(None, "table", []).write(help_text(name, command, _command_list() if name == _PROGRAM else ""))
    elif _VERSION in given:
        from importlib.metadata import version

        Destination(None, "table", []).write(f"energy-profiler {version('energy-profiler')}\n")
    else:
        command.call(given)


def _refuse_near_miss(word: str) -> None:
    if word.isalpha():
        from difflib import get_close_matches

        meant = {name: name for name in _COMMANDS} | {"profile": "MODEL", "help": "--help", "version": "--version"}
        if close := get_close_matches(word.lower(), meant, 1, 0.75):
            raise ProfileError(f"there is no file or command {word!r}; did you mean {_PROGRAM} {meant[close[0]]}?")


def _command_list() -> str:
    return f"Other commands, each with its own --help: {', '.join(_COMMANDS)}."
