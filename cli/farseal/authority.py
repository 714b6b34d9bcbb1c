"""The authority that admits compute nodes to hand regions to each other."""

import contextlib
import os
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_void_p
from pathlib import Path

from farseal import native


def _call(name: str, *words: str | Path) -> None:
    if not native.call(f"farseal_authority_{name}", c_bool, *map(os.fsencode, words)):
        raise native.last_error()


def create(folder: Path) -> None:
    """It allows this build's library."""
    _call("create", folder)
    allow(folder)


def enrol(folder: Path, name: str, machine_file: Path) -> None:
    _call("enrol", folder, name, machine_file)


def allow(folder: Path, library: Path | None = None) -> None:
    _call("allow", folder, library or native.built("lib/libfarseal.so"))


@contextlib.contextmanager
def serving(folder: Path, listen: str = "tcp://127.0.0.1:0") -> Iterator[str]:
    """On threads of this process. Gives its URL."""
    handle = c_void_p(
        native.call("farseal_authority_start", c_void_p, os.fsencode(folder), os.fsencode(listen))
    )
    if not handle:
        raise native.last_error()
    try:
        yield native.call("farseal_authority_url", c_char_p, handle).decode()
    finally:
        native.call("farseal_authority_stop", None, handle)
