"""Refuses an output that is one of the command's inputs, or another of its outputs, under any name."""

import contextlib
import os
import stat
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

import click

from farseal.errors import FarsealError

# The parameters that name a file to write. Any other path on a command line is an input.
_OUTPUTS = ("output", "stats", "trace", "backing", "pcap")

# click's own current context may be that of a user's program, which calls us as a library.
_own_context: ContextVar[click.Context | None] = ContextVar("own_context", default=None)


class File(NamedTuple):
    name: str  # for messages
    place: str | Path | int


STANDARD_INPUT = File("standard input", 0)
STANDARD_OUTPUT = File("standard output", 1)
STANDARD_ERROR = File("standard error", 2)


@contextlib.contextmanager
def guarding(context: click.Context) -> Iterator[None]:
    """Wraps a Farseal command. The files on its command line are checked now, and again by each
    refuse_overwrites() call within the block."""
    token = _own_context.set(context)
    try:
        refuse_overwrites()
        yield
    finally:
        _own_context.reset(token)


def refuse_overwrites(
    outputs: Iterable[File] = (),
    inputs: Iterable[str | Path] = (),
    options: Mapping[str, str | Path | None] | None = None,
) -> None:
    """Raises if an output is the same file as an input or another output. The files on the running command's
    command line, and its standard streams, are checked along with the arguments.

    `options` has output parameters by name, for a caller that may have no command line."""
    context = _own_context.get()
    parameters = context.params if context else {}
    paths = {name: (options or {}).get(name) or parameters.get(name) for name in _OUTPUTS}
    written = [*(File(f"--{name} {path}", path) for name, path in paths.items() if path), *outputs]
    typed = [
        _input(value) for name, value in parameters.items() if name not in _OUTPUTS and _is_path(name, value)
    ]
    if context:
        _refuse_overlap([STANDARD_OUTPUT], typed)
    if not written:
        return
    streams = [STANDARD_INPUT] if context else []
    if context and "output" not in parameters:  # `image -o /dev/stdout` prints nothing else there
        streams += [STANDARD_OUTPUT, STANDARD_ERROR]
    _refuse_overlap(written, [*typed, *map(_input, (*_programs_files(parameters), *inputs)), *streams])


def refuse_output_onto_input() -> None:
    """For a command that turns its standard input into its standard output."""
    _refuse_overlap([STANDARD_OUTPUT], [STANDARD_INPUT])


def _input(path: str | Path) -> File:
    return File(f"the input {path}", path)


def _is_path(name: str, value: object) -> bool:
    return isinstance(value, Path) or (name == "ticket" and value is not None)


def _programs_files(parameters: Mapping[str, Any]) -> Iterator[str]:
    """The program after `--`, and the files that its arguments name. A guest's arguments are skipped, since
    they name files inside the guest."""
    if not (program := parameters.get("program")):
        return
    import shutil

    if found := program[0] if "/" in program[0] else shutil.which(program[0]):
        yield found
    for word in [] if "files" in parameters else program[1:]:
        yield from filter(os.path.isfile, (word, word.partition("=")[2]))


def _refuse_overlap(outputs: Iterable[File], others: Iterable[File]) -> None:
    taken: dict[Hashable, File] = {}
    for output in outputs:
        if (identity := _identity(output)) and (first := taken.setdefault(identity, output)) is not output:
            raise _overlap(first, output)
    for other in others if taken else ():
        if (identity := _identity(other)) in taken:
            raise _overlap(taken[identity], other)


def _overlap(output: File, other: File) -> FarsealError:
    return FarsealError(f"{output.name} is the same file as {other.name}; write to another")


def _identity(file: File) -> Hashable:
    """A value shared by all names of one file. None for a pipe or a terminal, which stores no data."""
    try:
        status = os.stat(file.place)
    except OSError:
        return None if isinstance(file.place, int) else os.path.realpath(file.place)
    return (
        (status.st_dev, status.st_ino)
        if stat.S_ISREG(status.st_mode) or stat.S_ISBLK(status.st_mode)
        else None
    )
