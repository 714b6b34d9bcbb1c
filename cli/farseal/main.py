"""The `farseal` command."""

import os
import signal
import sys
from types import FrameType
from typing import NoReturn

import click

from farseal import __version__
from farseal.commands.bench import bench
from farseal.commands.boot import boot, image
from farseal.commands.check_nic import check_nic
from farseal.commands.demo import demo
from farseal.commands.figures import figures
from farseal.commands.load import load
from farseal.commands.memnode import drain, memnode, tenant
from farseal.commands.page import page
from farseal.commands.serve import serve
from farseal.commands.sweep import sweep
from farseal.errors import FarsealError


@click.group(
    commands=[bench, boot, check_nic, demo, drain, figures, image, load, memnode, page, serve, sweep, tenant],
    context_settings={"help_option_names": ["-h", "--help"]},
)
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
