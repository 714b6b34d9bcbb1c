"""Writes a command's file whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from farseal.errors import FarsealError
from farseal_loadgen import whole_file


def check_replaceable(path: Path, contents: str) -> None:
    """Raises now if `path` cannot be written, rather than after a long run. `contents` is for the message."""
    try:
        if path.is_file():  # it may have to be written in place
            os.close(os.open(path, os.O_WRONLY))
        elif not path.exists():
            tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
    except OSError as error:
        raise FarsealError(f"cannot write {contents} to {path}: {error.strerror}") from error


@contextlib.contextmanager
def replacing(path: Path, private: bool = False) -> Iterator[BinaryIO]:
    """As whole_file.replacing(), but a failure is a FarsealError."""
    try:
        with whole_file.replacing(path, private) as file:
            yield file
    except OSError as error:
        raise FarsealError(f"cannot write {path}: {error.strerror}") from error
