"""Runs a user's Python file, and turns what it raises into one line that says where."""

import os
import sys
import traceback
import types
from contextlib import ExitStack
from pathlib import Path

from farseal_loadgen.errors import UnfitError

FAILURES = (Exception, SystemExit)

_MODULE_NAME = "farseal_workload_file"
_LONGEST_FILE_BYTES = 16 << 20
_SHOWN_BYTES = 60
_SHOWN_CHARACTERS = 300


def run_file(path: Path) -> types.ModuleType:
    try:
        with path.open("rb") as file:
            source = file.read(_LONGEST_FILE_BYTES + 1)
    except OSError as error:
        raise UnfitError(f"cannot read {path}: {error.strerror}") from error
    if len(source) > _LONGEST_FILE_BYTES:
        raise UnfitError(f"{path} has over {_LONGEST_FILE_BYTES >> 20} MiB, so it is not a workload file")
    module = types.ModuleType(_MODULE_NAME)
    module.__file__ = str(path.absolute())
    sys.modules[_MODULE_NAME] = module  # dataclasses look their module up
    # Last, so that a neighbour called csv.py or http.py cannot stand in for a module of ours.
    sys.path.append(str(path.resolve().parent))
    sys.dont_write_bytecode = True  # from now on, since its functions may import neighbours too
    # The command line is not the file's to parse, and the paths in it are from the current folder.
    try:
        with ExitStack() as restoring:
            restoring.callback(setattr, sys, "argv", sys.argv)
            restoring.callback(os.chdir, os.getcwd())
            sys.argv = [str(path)]
            exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))
    except FAILURES as error:
        raise failure(path, error) from error
    return module


def failure(path: Path, error: BaseException, doing: str = "", line: int | None = None) -> UnfitError:
    """`doing` starts the sentence. `line` is for an error that has none in the file or its neighbours."""
    if isinstance(error, SystemExit) and type(error) is not SystemExit:
        raise error  # the command's own, for a signal that came while the file's code ran
    places = [(frame.f_code.co_filename, number) for frame, number in traceback.walk_tb(error.__traceback__)]
    text = str(error)
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        places.append((error.filename, error.lineno))
        text = error.msg
    where = f"{path}:{line}" if line else str(path)
    for name, number in places:
        if Path(name) == path.absolute():
            where = f"{path}:{number}"
        elif Path(name).parent == path.resolve().parent:
            where = f"{path.with_name(Path(name).name)}:{number}"
    if isinstance(error, SystemExit):
        what = f"called sys.exit({'' if error.code is None else shown(error.code)})"
    else:
        what = f"{'raised ' if doing else ''}{type(error).__name__}{': ' if text else ''}{_one_line(text)}"
    return UnfitError(f"{where}: {doing}{' ' if doing else ''}{what}")


def shown(value: object) -> str:
    """A short repr()."""
    if isinstance(value, bytes) and len(value) > _SHOWN_BYTES:
        return f"{value[:_SHOWN_BYTES]!r}... ({len(value):,} bytes)"
    return _one_line(repr(value))


def _one_line(text: str) -> str:
    line = " ".join(text.splitlines())
    return line if len(line) <= _SHOWN_CHARACTERS else f"{line[:_SHOWN_CHARACTERS]}..."
