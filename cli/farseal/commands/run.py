"""`farseal run`"""

import os
import signal
from pathlib import Path

import click

from farseal import native
from farseal.command_line.options import TakesProgram
from farseal.paging import DEFAULT_LOCAL_BYTES, Paging, PagingFlags, paging_options


def supervisor_command(paging: Paging, program: list[str]) -> list[str]:
    """linux/run/main.cc reads it."""
    names = ("local_bytes", "memnode_bytes", "link_delay_ns", "timeout_ns", "replicas", "crypto", "fetch")
    more = ("backing", "stats", "cipher", "prefetch", "pool", "credential", "nic_keys", "allocation")
    trees = ("freshness", "tree_depth", "tree_cache_bytes")
    options = {name: getattr(paging, name) for name in (*names, *more, *trees)} | {
        "memnodes": ",".join(paging.memnodes)
    }
    words = (f"{name}={value}" for name, value in options.items() if value)
    return [str(native.built("libexec/farseal-run")), *words, "--", *program]


def _callers_environment() -> dict[bytes, bytes]:
    """Python may have changed the locale in os.environ.

    The program gets this only under `python -m farseal`. The `farseal` executable makes an exact record,
    which the supervisor reads (linux/run/caller.h).
    """
    pairs = (entry.partition(b"=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0"))
    return {name: value for name, _, value in pairs if name and name != b"FARSEAL_BUILD"}


@click.command(cls=TakesProgram, options_metavar="[OPTIONS] -- PROGRAM ARGS...")
@paging_options()
@click.argument("words", nargs=-1, type=click.Path(readable=False))
def run(paging: PagingFlags, words: tuple[str, ...], program: list[str]) -> None:
    """Run an unmodified Linux program with its memory far.

    That is its heap and anonymous memory. --local is 256M unless given, and covers all its processes
    together. The standard streams, signals and exit status are the program's. It needs CAP_SYS_PTRACE.

    \b
    Example:
      sudo farseal run --local 256M -- redis-server
    """
    if words or not program:
        raise click.UsageError("give a program after `--`")
    if paging.workers != 1:
        raise click.UsageError("--workers is for programs that use the library; this one has its own threads")
    (settings,) = paging.combinations(DEFAULT_LOCAL_BYTES)
    command = supervisor_command(settings, program)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(command[0], command, _callers_environment())
