"""Finds what CMake built: inside this package if it came from a wheel, and else in the checkout's build/."""

import ctypes
import functools
import json
import os
import sys
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from farseal.errors import FarsealError

_PACKAGE = Path(__file__).resolve().parent
_IN_WHEEL = _PACKAGE / "_native"


@dataclass(frozen=True)
class FeatureOff:
    """A feature that cmake/features.cmake left out, for want of a library."""

    name: str
    what: str
    needs: str
    files: list[str]  # patterns

    @property
    def problem(self) -> str:
        return f"{self.what} is off in this build"

    @property
    def fix(self) -> str:
        again = "build and install the wheel again" if _IN_WHEEL.is_dir() else "run `make`"
        return f"install {self.needs} (docs/install.md names the packages), and {again}"


class NotBuiltError(FarsealError):
    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(f"{problem}: {fix}")
        self.problem, self.fix = problem, fix


class FeatureOffError(NotBuiltError):
    def __init__(self, feature: FeatureOff) -> None:
        super().__init__(feature.problem, feature.fix)


def folder() -> Path:
    if _IN_WHEEL.is_dir():
        return _IN_WHEEL
    return Path(os.environ.get("FARSEAL_BUILD") or _PACKAGE.parents[1] / "build")


def features_off() -> dict[str, FeatureOff]:
    path = folder() / "lib/features.json"
    try:
        record = json.loads(path.read_bytes())
        if record["format"] != 1:
            raise ValueError("its format is not 1")
        return {each["name"]: FeatureOff(**each) for each in record["off"]}
    except (FileNotFoundError, NotADirectoryError):
        return {}  # nothing is configured yet, and built() names what is missing
    except (ValueError, LookupError, TypeError) as error:
        raise NotBuiltError(f"{path} cannot be read ({error})", _rebuild()) from error


def _rebuild() -> str:
    return "install the wheel again" if _IN_WHEEL.is_dir() else "run `make`"


def built(relative: str) -> Path:
    # First, since an earlier build may have left the file behind.
    for feature in features_off().values():
        if any(fnmatch(relative, pattern) for pattern in feature.files):
            raise FeatureOffError(feature)
    path = folder() / relative
    if not path.exists():
        raise NotBuiltError(f"{path} is missing", _rebuild())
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
    return load("libfarseal_cli.so")


def call(name: str, result: Any, *arguments: Any) -> Any:
    """One of library()'s functions, with the C type of its result."""
    function = library()[name]
    function.restype = result
    return function(*arguments)


def last_error() -> FarsealError:
    """Why this thread's last call into library() failed."""
    return FarsealError(call("farseal_cli_error", ctypes.c_char_p).decode(errors="replace"))
