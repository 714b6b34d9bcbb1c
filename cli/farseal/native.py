"""Finds what CMake built: inside this package if it came from a wheel, and else in the checkout's build/."""

import ctypes
import functools
import os
import sys
from pathlib import Path
from typing import Any

from farseal.errors import FarsealError

_PACKAGE = Path(__file__).resolve().parent
_IN_WHEEL = _PACKAGE / "_native"


def built(relative: str) -> Path:
    if _IN_WHEEL.is_dir():
        path, fix = _IN_WHEEL / relative, "install the wheel again"
    else:
        build = os.environ.get("FARSEAL_BUILD") or _PACKAGE.parents[1] / "build"
        path, fix = Path(build, relative), "run `make`"
    if not path.exists():
        raise FarsealError(f"{path} is missing: {fix}")
    return path


def command() -> list[str]:
    """Starts this same `farseal`, whatever is in PATH."""
    if not _IN_WHEEL.is_dir():
        return [str(built("bin/farseal"))]
    # The first place on Python's path would be the current folder.
    start = "import sys; sys.path[0] = sys.argv.pop(1); from farseal.main import main; main()"
    return [sys.executable, "-c", start, str(_PACKAGE.parent)]


def app_path(app: str, host: str) -> Path:
    return built(f"libexec/{app}-{host}")


def load(name: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(built(f"lib/{name}")))
    except OSError as error:
        raise FarsealError(
            f"cannot load {name} ({error}): install the system's packages that docs/install.md lists"
        ) from error


@functools.cache
def library() -> ctypes.CDLL:
    return load("libfarseal_rig.so")


def call(name: str, result: Any, *arguments: Any) -> Any:
    """One of library()'s functions, with the C type of its result."""
    function = library()[name]
    function.restype = result
    return function(*arguments)


def last_error() -> FarsealError:
    """Why this thread's last call into library() failed."""
    return FarsealError(call("farseal_rig_error", ctypes.c_char_p).decode(errors="replace"))
