"""A command's ``--help``."""

import inspect
import textwrap
from collections.abc import Iterator

from energy_profiler.cli.command import HELP, Command, Option
from energy_profiler.render.screen import of_stdout

_AS_WRITTEN = "\b\n"  # opens a paragraph whose line breaks are kept


def help_text(name: str, command: Command, epilog: str = "") -> str:
    width = max(min(of_stdout().width, 80) - 1, 50)
    groups: dict[str, list[Option]] = {}
    for option in (*(each.option for each in command.parameters if each is not command.argument), *command.others):
        groups.setdefault(option.group, []).append(option)
    groups[HELP.group] = groups.pop(HELP.group)  # what has no topic comes last
    indent = max(len(_term(option)) for options in groups.values() for option in options) + 2
    blocks = [
        f"Usage: {name} [OPTIONS] {_argument(command)}",
        *_paragraphs(inspect.cleandoc(command.function.__doc__ or ""), width),
        "\n".join(line for title, options in groups.items() for line in (f"{title}:", *_rows(options, indent, width))),
        *_paragraphs(epilog, width),
    ]
    return "\n\n".join(blocks) + "\n"


def _argument(command: Command) -> str:
    argument = command.argument
    name = argument.option.metavar if argument.is_required else f"[{argument.option.metavar}]"
    return f"{name}{'...' * argument.is_list}"


def _paragraphs(text: str, width: int) -> Iterator[str]:
    for paragraph in filter(None, text.split("\n\n")):
        is_kept = paragraph.startswith(_AS_WRITTEN)
        yield textwrap.indent(paragraph.removeprefix(_AS_WRITTEN) if is_kept else _filled(paragraph, width - 2), "  ")


def _term(option: Option) -> str:
    return f"  {', '.join(option.flags)} {option.metavar or ''}".rstrip()


def _rows(options: list[Option], indent: int, width: int) -> Iterator[str]:
    for option in options:
        text = _filled(option.help, max(width - indent, 10))
        yield _term(option).ljust(indent) + text.replace("\n", "\n" + " " * indent)


def _filled(text: str, width: int) -> str:
    return textwrap.fill(text, width, break_on_hyphens=False)
