"""A name for a temporary file or folder that goes however this process ends, even by SIGKILL."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

# Our end closes its input. A tool that we started may still be writing there, so it tries twice.
_REMOVER = 'read -r _; rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }'


@contextlib.contextmanager
def name_in(folder: Path) -> Iterator[Path]:
    """Gives an unused path. Whatever the block leaves there is removed."""
    path = folder.absolute() / f".farseal-{os.urandom(8).hex()}"
    with subprocess.Popen(
        ["/bin/sh", "-c", _REMOVER, "farseal-remover", path],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.defpath},
        start_new_session=True,
    ):
        yield path
