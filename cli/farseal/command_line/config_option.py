"""--config FILE, and the variable that stands for it."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from farseal.command_line.options import CONFIG_VARIABLE
from farseal.errors import FarsealError
from farseal.files.overwrites import refuse_overwrites
from farseal.paging import option_table

config_option = click.option(
    "--config",
    type=click.Path(readable=False, path_type=Path),
    metavar="FILE",
    envvar=CONFIG_VARIABLE,
    help=f"Read the paging options below from this TOML file. Flags win.  [default: ${CONFIG_VARIABLE}]",
)


@contextlib.contextmanager
def configured(
    path: Path, host: str, typed: Mapping[str, Any], is_recorded: bool
) -> Iterator[dict[str, Any]]:
    """Gives the file's values for the running command. An error in the block that names one names the file.

    `is_recorded` is for a command whose options last in what it makes. The variable never changes those
    unnoticed."""
    from farseal.config_file import ConfigFile

    context = click.get_current_context()
    is_from_variable = context.get_parameter_source("config") == ParameterSource.ENVIRONMENT
    origin = f" (named by {CONFIG_VARIABLE})" if is_from_variable else ""
    try:
        values = ConfigFile(path).under(typed, host)
    except FarsealError as error:
        raise click.UsageError(f"{error}{origin}") from error
    if is_recorded and is_from_variable and values:
        click.echo(f"farseal: {path}{origin} sets {', '.join(values)}", err=True)
    table = option_table()
    context.params |= {
        table[name].keyword: value for name, value in values.items() if isinstance(value, Path)
    }

    def with_origin(message: str) -> str:
        named = [name for name in values if re.search(rf"--{name}(?![\w-])", message)]
        return f"{message}; {path}{origin} sets {', '.join(named)}" if named else message

    try:
        refuse_overwrites()
        yield values
    except click.UsageError as error:
        raise click.UsageError(with_origin(error.format_message()), error.ctx) from error
    except FarsealError as error:
        error.args = (with_origin(str(error)),)
        raise
