"""numpy arrays in far memory.

from farseal.far import FarMemory

memory = FarMemory(local="256M")
table = memory.zeros((1 << 20, 1024), "float32")
"""

import contextlib
import ctypes
import functools
import math
import multiprocessing.util
import numbers
import operator
import os
import signal
import weakref
from collections.abc import Sequence
from ctypes import c_char_p, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from farseal import native
from farseal.errors import FarsealError
from farseal.paging import Option, Paging, c_words, option_table
from farseal.units import SIZE, TIME


def _tell_pool_of_stop(loaded: ctypes.CDLL) -> None:
    """A multiprocessing.Pool would wait for ever for the task of a worker that Farseal has stopped."""
    if "PoolWorker" not in multiprocessing.current_process().name:
        return
    parent = multiprocessing.parent_process()  # none while a spawned worker imports the main module
    pid = (parent and parent.pid) or os.getppid()
    with contextlib.suppress(OSError):  # it has gone, or is hidden from this user
        status = Path(f"/proc/{pid}/status").read_bytes()
        ignored = int(status.partition(b"\nSigIgn:")[2].split()[0], 16)
        loaded.farseal_signal_at_stop(
            pid, signal.SIGTERM if ignored >> (signal.SIGINT - 1) & 1 else signal.SIGINT
        )


@functools.cache
def library() -> ctypes.CDLL:
    loaded = native.load("libfarseal.so")
    loaded.farseal_open.restype = loaded.farseal_map.restype = c_void_p
    loaded.farseal_error.restype = c_char_p
    _tell_pool_of_stop(loaded)
    multiprocessing.util.register_after_fork(loaded, _tell_pool_of_stop)
    return loaded


def failure() -> FarsealError:
    return FarsealError(library().farseal_error().decode(errors="replace"))


def _parsed(option: Option, value: Any) -> Any:
    if (kind := {"size": SIZE, "time": TIME}.get(option.type)) is None:
        return value
    if option.type == "time" and isinstance(value, numbers.Real):
        # A wire's delay is the only time that anybody means to be under a millisecond.
        least_ns = 1000 if option.name == "link-delay" else 1_000_000
        if 0 < float(value) < least_ns:
            raise FarsealError(
                f"{option.keyword}={value} would be {value} ns, since a bare number is in nanoseconds;"
                f' give the unit, as in "{value}s", "{value}ms" or "{value}us"'
            )
    try:
        amount = kind.convert(int(value) if isinstance(value, numbers.Integral) else value, None, None)
    except click.BadParameter as error:
        raise FarsealError(error.message) from error
    if amount == 0 and option.least > 0:  # a Paging would take it for the default
        raise FarsealError(f"{option.keyword} takes {option.values}, not 0")
    return amount


def release_with(owner: object, destructor: str, *arguments: c_void_p) -> None:
    """Calls that function of the library once `owner` is unreferenced."""
    weakref.finalize(owner, _release, os.getpid(), destructor, *arguments).atexit = False


def _release(process: int, destructor: str, *arguments: c_void_p) -> None:
    if os.getpid() == process:  # a child of fork() has none of it
        library()[destructor](*arguments)


def paging_of(config: str | os.PathLike[str] | None = None, **arguments: Any) -> Paging:
    """From paging options by keyword. Sizes and times are text, as in a command, or bytes and nanoseconds.

    The file `config` gives those that have no keyword here."""
    options = {option.keyword: option for option in option_table().values()}
    if unknown := arguments.keys() - options.keys():
        raise FarsealError(f"there is no paging option {min(unknown)}")
    values = {
        options[name].name: _parsed(options[name], each)
        for name, each in arguments.items()
        if each is not None
    }
    if config is not None:
        from farseal.config_file import ConfigFile

        if isinstance(nodes := values.get("memnode"), str):
            values["memnode"] = nodes.split(",")
        values |= ConfigFile(Path(config)).under(values, "library")
    return Paging(**{option_table()[name].field: value for name, value in values.items()})


class _COptions(ctypes.Structure):
    """farseal_options, of include/farseal.h. Every option goes by name, so the other fields stay zero."""

    __slots__ = ()
    _fields_ = (("struct_size", c_size_t), ("fields", c_uint64 * 22), ("named", ctypes.POINTER(c_char_p)))


def c_options(paging: Paging) -> ctypes.Structure:
    return _COptions(struct_size=ctypes.sizeof(_COptions), named=c_words(paging.words()))


def counter(pager: c_void_p, name: str) -> int:
    value = c_uint64()
    if library().farseal_counter(pager, name.encode(), ctypes.byref(value)) != 0:
        raise failure()
    return value.value


class Mapped:
    """The base of an array of bytes and its views. It keeps `owner` alive."""

    def __init__(self, owner: object, start: int, size: int, read_only: bool = False) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (start, read_only),
        }


class FarMemory:
    """A pager, with one cap on local memory for all its arrays. It closes once it and they are unreferenced.

    The arguments are the paging options that the library takes, as paging_of() reads them.
    """

    def __init__(self, local: int | str | None = None, **options: Any) -> None:
        paging = paging_of(local=local, **options)
        self._pager = c_void_p(library().farseal_open(ctypes.byref(c_options(paging))))
        if not self._pager:
            raise failure()
        release_with(self, "farseal_close", self._pager)

    def zeros(self, shape: int | Sequence[int], dtype: DTypeLike = float) -> NDArray[Any]:
        """Its far memory is given back when it and its views are unreferenced."""
        kind = np.dtype(dtype)
        sides = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
        size = math.prod(sides) * kind.itemsize
        if kind.hasobject or kind.itemsize == 0:
            raise FarsealError(f"far memory holds elements of a fixed size, which {kind} is not")
        if min(sides, default=0) < 0 or size >= 1 << 63:
            raise FarsealError(f"{shape} is not a shape that an array can have")
        start = library().farseal_map(self._pager, c_size_t(max(size, 1)))
        if not start:
            raise failure()
        region = Mapped(self, start, size)
        release_with(region, "farseal_unmap", self._pager, c_void_p(start))
        return np.asarray(region).view(kind.base).reshape(sides + kind.shape)

    def array(self, source: ArrayLike, dtype: DTypeLike | None = None) -> NDArray[Any]:
        """A far copy. A numpy.memmap is read as it is copied, so it need not fit in memory."""
        original = np.asarray(source)
        copy = self.zeros(original.shape, original.dtype if dtype is None else dtype)
        copy[...] = original
        return copy

    def resize(self, local: int | str) -> None:
        """Moves the cap, and returns once it holds. Raises FarsealError if it cannot."""
        if library().farseal_resize(self._pager, c_uint64(paging_of(local=local).local_bytes)) != 0:
            raise failure()

    def counter(self, name: str) -> int:
        """One of those that --stats writes."""
        return counter(self._pager, name)
