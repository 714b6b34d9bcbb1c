"""What the commands add to click."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from farseal.errors import FarsealError

Command = Callable[..., Any]

CONFIG_VARIABLE = "FARSEAL_CONFIG"  # linux/run/short_cut.cc has the name too

FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FILE = click.Path(dir_okay=False, exists=True, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


class Group(click.Group):
    """Shows its help when it is given nothing, and suggests the nearest command for a mistyped one."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, args if args or ctx.resilient_parsing else ["--help"])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        names = self.list_commands(ctx)
        if args[0] not in names and not ctx.resilient_parsing:
            import difflib

            flags = [flag for option in self.get_params(ctx) for flag in option.opts]
            close = difflib.get_close_matches(args[0].lower(), names + flags, n=1)
            hint = f" Did you mean `{ctx.command_path} {close[0]}`?" if close else ""
            ctx.fail(f"No such command {args[0]!r}.{hint}")
        return super().resolve_command(ctx, args)


class TakesProgram(click.Command):
    """Gives the words after `--` to the command as `program`; click alone would not say where they began."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:split])
        ctx.params["program"] = args[split + 1 :]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [self.options_metavar or ""]


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """A parameter type that converts text with `parse`. A FarsealError from `parse` becomes a usage error."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except FarsealError as error:
            self.fail(str(error), param, ctx)


@contextlib.contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except FarsealError as error:
        raise click.UsageError(str(error)) from error


def with_options(command: Command, *options: Callable[[Command], Command]) -> Command:
    """Adds the options to the command. --help lists them in the order given."""
    return functools.reduce(lambda decorated, add: add(decorated), reversed(options), command)
