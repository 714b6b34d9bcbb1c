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
from farseal.backend import options_of
from farseal.errors import FarsealError
from farseal.paging import Paging
from farseal.units import SIZE, TIME, Quantity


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


def _parsed(kind: Quantity, value: int | str) -> int:
    try:
        amount = kind.convert(value, None, None)
    except click.BadParameter as error:
        raise FarsealError(error.message) from error
    if amount <= 0:
        raise FarsealError(f"a {kind.name} must be more than zero")
    if amount >= 1 << 63:
        raise FarsealError(f"{amount} is too large a {kind.name}")
    return amount


def release_with(owner: object, destructor: str, *arguments: c_void_p) -> None:
    """Calls that function of the library once `owner` is unreferenced."""
    weakref.finalize(owner, _release, os.getpid(), destructor, *arguments).atexit = False


def _release(process: int, destructor: str, *arguments: c_void_p) -> None:
    if os.getpid() == process:  # a child of fork() has none of it
        library()[destructor](*arguments)


def paging_of(
    local: int | str = "256M",
    *,
    memnodes: str | Sequence[str] = (),
    pool: str | None = None,
    credential: str | Path | None = None,
    replicas: int = 1,
    timeout: int | str | None = None,
    crypto: str = "auto",
    cipher: str = "xts-crc64",
    prefetch: str = "auto",
    freshness: str = "local",
    tree_depth: int | None = None,
    tree_cache: int | str | None = None,
) -> Paging:
    """The paging options of the same names. Sizes and times are text, as there, or bytes and nanoseconds."""
    return Paging(
        local_bytes=_parsed(SIZE, local),
        memnodes=(memnodes,) if isinstance(memnodes, str) else tuple(memnodes),
        pool=pool,
        credential=Path(credential) if credential else None,
        replicas=replicas,
        timeout_ns=0 if timeout is None else _parsed(TIME, timeout),
        crypto=crypto,
        cipher=cipher,
        prefetch=prefetch,
        freshness=freshness,
        tree_depth=tree_depth,
        tree_cache_bytes=None if tree_cache is None else _parsed(SIZE, tree_cache),
    )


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

    The arguments are those of paging_of().
    """

    def __init__(self, local: int | str = "256M", **options: Any) -> None:
        paging = paging_of(local, **options)
        self._pager = c_void_p(library().farseal_open(ctypes.byref(options_of(paging))))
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

    def counter(self, name: str) -> int:
        """One of those that --stats writes."""
        return counter(self._pager, name)
