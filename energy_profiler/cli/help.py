"""A command's ``--help``."""

import inspect
import textwrap
from collections.abc import Iterator

from energy_profiler.cli.command import Command, Option
from energy_profiler.render.screen import of_stdout

_AS_WRITTEN = "\b\n"  # opens a paragraph whose line breaks are kept


def help_text(name: str, command: Command, epilog: str = "") -> str:
    width = max(min(of_stdout().width, 80) - 2, 50)
    groups: dict[str, list[Option]] = {}
    for option in (*(each.option for each in command.parameters if each is not command.argument), *command.others):
        groups.setdefault(option.group, []).append(option)
    blocks = [
        f"Usage: {name} [OPTIONS] {_argument(command)}",
        *_paragraphs(inspect.cleandoc(command.function.__doc__ or ""), width),
        *("\n".join([f"{title}:", *_rows(options, width)]) for title, options in groups.items()),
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


def _rows(options: list[Option], width: int) -> Iterator[str]:
    terms = [f"  {', '.join(option.flags)} {option.metavar or ''}".rstrip() for option in options]
    indent = max(map(len, terms)) + 2
    for term, option in zip(terms, options, strict=True):
        yield term.ljust(indent) + _filled(option.help, max(width - indent, 10)).replace("\n", "\n" + " " * indent)


def _filled(text: str, width: int) -> str:
    return textwrap.fill(text, width, break_on_hyphens=False)
