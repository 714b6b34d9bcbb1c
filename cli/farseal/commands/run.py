"""`farseal run`"""

import os
import signal
from pathlib import Path

import click

from farseal import native
from farseal.command_line.metrics_option import Metrics, job_metrics_option
from farseal.command_line.options import TakesProgram
from farseal.command_line.paging_options import paging_options
from farseal.paging import Paging


def supervisor_command(paging: Paging, program: list[str]) -> list[str]:
    """The command line that linux/run/main.cc reads."""
    return [str(native.built("libexec/farseal-run")), *paging.words(), "--", *program]


def _callers_environment() -> dict[bytes, bytes]:
    """Python may have changed the locale in os.environ.

    The program gets this only under `python -m farseal`. The `farseal` executable makes an exact record,
    which the supervisor reads (linux/run/caller.h).
    """
    pairs = (entry.partition(b"=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0"))
    return {name: value for name, _, value in pairs if name and name != b"FARSEAL_BUILD"}


@click.command(cls=TakesProgram, options_metavar="[OPTIONS] -- PROGRAM ARGS...")
@paging_options("run")
@job_metrics_option
@click.argument("words", nargs=-1, type=click.Path(readable=False))
def run(paging: Paging, metrics: Metrics, words: tuple[str, ...], program: list[str]) -> None:
    """Run an unmodified Linux program with its memory far.

    That is its heap and anonymous memory. --local covers all its processes together. The standard streams,
    signals and exit status are the program's. It needs CAP_SYS_PTRACE.

    \b
    Example:
      sudo farseal run --local 256M -- redis-server
    """
    if words or not program:
        raise click.UsageError("give a program after `--`")
    command = supervisor_command(paging, program)
    metrics.export()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(command[0], command, _callers_environment())
