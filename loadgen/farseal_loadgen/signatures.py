"""Tells ctypes the types of the native library's functions."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

from farseal_loadgen.errors import LoadError


def declare(library: ctypes.CDLL, family: str, signatures: Mapping[str, Sequence[Any]]) -> None:
    """Each signature is of farseal_FAMILY_NAME: the result's type, then the arguments'."""
    for name, (result, *arguments) in signatures.items():
        function = getattr(library, f"farseal_{family}_{name}", None)
        if function is None:
            raise LoadError("the native load loop is out of date: rebuild it with `make`")
        function.restype, function.argtypes = result, arguments
