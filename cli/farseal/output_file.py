"""Writes a file whole or not at all."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from farseal import scratch
from farseal.errors import FarsealError


@contextlib.contextmanager
def replacing(path: Path, private: bool = False) -> Iterator[BinaryIO]:
    """An existing file stays as it is unless the block ends well. Only its owner can read a private one."""
    try:
        if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
            with path.open("wb") as file:
                yield file
            return
        final = Path(os.path.realpath(path))
        with scratch.name_in(final.parent) as draft:
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666)
            with open(descriptor, "wb") as file:
                if final.exists() and not private:
                    os.fchmod(descriptor, stat.S_IMODE(final.stat().st_mode))
                yield file
                file.flush()
                os.fsync(descriptor)
            draft.replace(final)
    except OSError as error:
        raise FarsealError(f"cannot write {path}: {error.strerror}") from error
