"""Finds the command that was typed, runs it, and reports its failure."""

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import click

from farseal import __version__
from farseal.command_line.options import CONFIG_VARIABLE, Group
from farseal.errors import FarsealError
from farseal.files.overwrites import guarding

COMPLETION_VARIABLE = "_FARSEAL_COMPLETE"

Sections = Mapping[str, Sequence[str]]

_HELP = """Secure far memory: page to memory nodes that can neither read your data nor change it unnoticed.

\b
Examples:
  farseal demo
  sudo farseal run --local 256M -- redis-server
"""


class Root(Group):
    """Imports only the command that is used, since import time adds to the run of a short program."""

    def __init__(self, sections: Sections) -> None:
        super().__init__(
            "farseal",
            help=_HELP,
            epilog="`farseal COMMAND --help` gives a command's options, and an example.",
            context_settings={"help_option_names": ["-h", "--help"]},
        )
        click.version_option(__version__, message="farseal %(version)s")(self)
        self._sections = sections

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in self._sections.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in self.list_commands(ctx) else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.list_commands(ctx)))
        for heading, names in self._sections.items():
            with formatter.section(heading):
                formatter.write_dl(
                    [(name.ljust(width), _load(name).get_short_help_str(sys.maxsize)) for name in names]
                )


@functools.cache
def _load(name: str) -> click.Command:
    identifier = name.replace("-", "_")
    command: click.Command = getattr(importlib.import_module(f"farseal.commands.{identifier}"), identifier)
    _guard(command)
    return command


def _guard(command: click.Command) -> None:
    """Makes the command and its subcommands refuse to start if they would write over one of their inputs."""
    if isinstance(command, click.Group):
        for each in command.commands.values():
            _guard(each)
    elif callback := command.callback:

        @functools.wraps(callback)
        def guarded(**arguments: Any) -> Any:
            # It has been read by now, if at all. A benchmark's own `farseal` commands must not see it.
            os.environ.pop(CONFIG_VARIABLE, None)
            with guarding(click.get_current_context()):
                return callback(**arguments)

        command.callback = guarded


def _fail(message: str, status: int) -> NoReturn:
    with contextlib.suppress(OSError):
        click.echo(f"farseal: {message}", err=True)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python would try again at exit, complain, and change the status
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)


def run(sections: Sections) -> None:
    if COMPLETION_VARIABLE in os.environ:
        _load("completion")  # importing it registers our parser for bash's completion words
    try:
        Root(sections).main(prog_name="farseal", complete_var=COMPLETION_VARIABLE, standalone_mode=False)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "farseal"
        _fail(f"{error.format_message()}\nTry `{command} --help`.", 2)
    except FarsealError as error:
        _fail(str(error), 1)
    except OSError as error:
        cause = error.strerror or str(error)
        _fail(f"{error.filename}: {cause}" if error.filename else cause, 1)
    except UnicodeError as error:
        _fail(f"a name cannot be used: {error}", 1)
    except MemoryError:
        _fail("this machine has run out of memory", 1)
