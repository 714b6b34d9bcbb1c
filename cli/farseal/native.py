"""Finds what CMake built."""

import ctypes
import functools
import os
from pathlib import Path
from typing import Any

from farseal.errors import FarsealError


def built(relative: str) -> Path:
    build = Path(os.environ.get("FARSEAL_BUILD") or Path(__file__).resolve().parents[2] / "build")
    path = build / relative
    if not path.exists():
        raise FarsealError(f"{path} is missing: run `make`")
    return path


def app_path(app: str, host: str) -> Path:
    return built(f"libexec/{app}-{host}")


@functools.cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL(str(built("lib/libfarseal_rig.so")))


def call(name: str, result: Any, *arguments: Any) -> Any:
    """One of library()'s functions, with the C type of its result."""
    function = library()[name]
    function.restype = result
    return function(*arguments)


def last_error() -> FarsealError:
    """Why this thread's last call into library() failed."""
    return FarsealError(call("farseal_rig_error", ctypes.c_char_p).decode(errors="replace"))
