"""Temporary files that are removed however this process ends, even by SIGKILL."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from farseal_loadgen.draft import name_in


@contextlib.contextmanager
def for_temporary_files() -> Iterator[None]:
    """Within the block, `tempfile` and child programs (through TMPDIR) use a folder that is then removed."""
    before = tempfile.gettempdir()
    with name_in(Path(before)) as folder:
        folder.mkdir(0o700)
        tempfile.tempdir = os.environ["TMPDIR"] = str(folder)
        try:
            yield
        finally:
            tempfile.tempdir = os.environ["TMPDIR"] = before
