"""What every command does unlike typer's own: it drops no repeated value, and lists its options in groups."""

from typing import Any

from typer.core import TyperCommand, TyperOption

from energy_profiler.errors import ProfileError


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """The parser keeps only an option's last value, so a first pass collects them all."""
        single = [each for each in self.params if isinstance(each, TyperOption) and not (each.multiple or each.is_flag)]
        for option in single:
            option.multiple = True
        given = self.make_parser(ctx).parse_args(list(args))[0]
        for option in single:
            option.multiple = False
            if len(values := list(dict.fromkeys(given.get(option.name or "", ())))) > 1:
                listed = " and ".join(map(repr, values))
                raise ProfileError(f"{option.opts[-1]} takes one value here, but was given {listed}; keep one")
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for option in self.get_params(ctx):
            if record := option.get_help_record(ctx):
                groups.setdefault(getattr(option, "rich_help_panel", None) or "Options", []).append(record)
        for title, records in groups.items():
            with formatter.section(title):
                formatter.write_dl(records)
