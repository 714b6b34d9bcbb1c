"""This process's command line, as every user sees it in `ps`."""

import contextlib
import ctypes
from collections.abc import Collection
from pathlib import Path

_START_FIELD = 48  # the field of /proc/self/stat, counted from 1, that holds the arguments' address


def hide_values(variables: Collection[bytes]) -> None:
    """Overwrites the VALUE of each NAME=VALUE with stars. sys.argv is a copy, and keeps the values."""
    with contextlib.suppress(FileNotFoundError):  # without /proc, there is no `ps` either
        after_name = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        address = int(after_name[_START_FIELD - 3])
        for word in Path("/proc/self/cmdline").read_bytes().split(b"\0"):
            if (variable := word.removeprefix(b"--env=")) in variables:
                length = len(variable.partition(b"=")[2])
                ctypes.memset(address + len(word) - length, ord("*"), length)
            address += len(word) + 1
