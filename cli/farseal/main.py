"""The `farseal` command."""

import importlib
import os
import signal
import sys
from types import FrameType
from typing import NoReturn

import click

from farseal import __version__
from farseal.errors import FarsealError

# Each command's module in farseal.commands.
_MODULES = {
    **{name: name for name in ("bench", "boot", "demo", "doctor", "figures", "load", "memnode", "page", "run")},
    **{name: name for name in ("authority", "gateway", "serve", "smt", "sweep", "top")},
    **{"check-nic": "check_nic", "drain": "memnode", "image": "boot", "tenant": "memnode"},
}


class _Commands(click.Group):
    """Imports only the one that is used, since a short program's run pays for the start."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"farseal.commands.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="farseal %(version)s")
def farseal() -> None:
    """Secure far memory: page to memory nodes that can neither read your data nor change it unnoticed.

    Start with `farseal demo`.
    """


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"farseal: {message}", err=True)
    sys.exit(status)


def _unwind(number: int, _frame: FrameType | None) -> None:
    sys.exit(128 + number)  # an exception, so that results and statistics are still written


def _fill_closed_streams() -> None:
    """Otherwise the next file that we open, a guest's RAM perhaps, would become a program's output."""
    while (number := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(number, True)
    os.close(number)


def main() -> None:
    _fill_closed_streams()
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _unwind)
    try:
        farseal.main(sys.argv[1:] or ["--help"], prog_name="farseal", standalone_mode=False)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "farseal"
        _fail(f"{error.format_message()}\nTry `{command} --help`.", 2)
    except click.Abort:
        _fail("interrupted", 128 + signal.SIGINT)
    except (FarsealError, OSError) as error:
        _fail(str(error), 1)
