"""Runs one of a script's readers under libFuzzer: SCRIPT READER [libFuzzer's options].

Anything but the product's own error is a fault. Files are made in the working folder.
"""

import contextlib
import os
import sys
from pathlib import Path

import atheris


def instrumented():
    return atheris.instrument_imports(include=["farseal", "farseal_loadgen"])


def saved(name, data):
    path = Path(name)
    path.unlink(missing_ok=True)  # some file systems flush a file that is truncated
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def main(*readers):
    from farseal.errors import FarsealError
    from farseal_loadgen.errors import LoadError

    reader = {each.__name__: each for each in readers}[sys.argv.pop(1)]

    def run(data):
        with contextlib.suppress(FarsealError, LoadError):
            reader(data)

    os.dup2(2, 1)  # atheris prints a fault's traceback there
    atheris.Setup(sys.argv, run)
    atheris.Fuzz()
