"""Hands far regions to other compute nodes.

monitor = Monitor("tcp://authority:7200", "mapper.pem")
region = monitor.create(1 << 30)
region.array("float32")[:] = 1
region.send("reducer", "tcp://reducer:7300")
"""

import ctypes
import functools
import math
import operator
import os
import time
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from farseal import far
from farseal.errors import FarsealError

STATES = ("valid", "read-only", "waiting", "invalid")
_READ_ONLY_COPY, _MOVE_PAGES = 1, 2
_SLICE_SECONDS = 0.2  # so that Ctrl-C works
_NONE_CAME = "no region has come"


class _Facts(ctypes.Structure):
    """farseal_region_facts, of include/farseal.h."""

    _fields_ = (
        ("start", c_void_p),
        ("bytes", c_size_t),
        ("state", c_int),
        ("in_doubt", c_int),
        ("home_node", c_uint64),
        ("number", c_uint64),
        ("sender", c_char_p),
        ("pager", c_void_p),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    library = far.library()
    library.farseal_join.restype = library.farseal_region_create.restype = c_void_p
    library.farseal_monitor_id.restype = c_uint64
    library.farseal_monitor_url.restype = c_char_p
    return library


def _owned(owner: object, pointer: int | None, destructor: str) -> c_void_p:
    if not pointer:
        raise far.failure()
    far.release_with(owner, destructor, c_void_p(pointer))
    return c_void_p(pointer)


class Region:
    """It closes once it and its arrays are unreferenced."""

    def __init__(self, monitor: c_void_p, size: int) -> None:
        self._handle = _owned(
            self, _library().farseal_region_create(monitor, c_size_t(size)), "farseal_region_close"
        )

    def _call(self, name: str, *arguments: Any) -> None:
        if _library()[f"farseal_region_{name}"](self._handle, *arguments) != 0:
            raise far.failure()

    def _facts(self) -> _Facts:
        facts = _Facts()
        self._call("describe", ctypes.byref(facts))
        return facts

    @property
    def state(self) -> str:
        return STATES[int(self._facts().state)]

    @property
    def in_doubt(self) -> bool:
        return bool(self._facts().in_doubt)

    @property
    def address(self) -> tuple[int, int]:
        """The id of the node that made it, and its number there. No other region has both."""
        facts = self._facts()
        return facts.home_node, facts.number

    @property
    def sender(self) -> str:
        """The name of the machine that it came from, if it came."""
        return str(self._facts().sender.decode())

    def array(self, dtype: DTypeLike = "uint8") -> NDArray[Any]:
        """Its bytes. Touching them after the region has been transferred stops the program."""
        facts, kind = self._facts(), np.dtype(dtype)
        if not facts.start:
            raise FarsealError(f"a region that is {self.state} has no bytes")
        if kind.hasobject or kind.itemsize == 0 or facts.bytes % kind.itemsize:
            raise FarsealError(f"{facts.bytes} bytes are not a whole number of {kind}")
        return np.asarray(far.Mapped(self, facts.start, facts.bytes, self.state != "valid")).view(kind)

    def counter(self, name: str) -> int:
        return far.counter(c_void_p(self._facts().pager), name)

    def send(self, name: str, url: str, *, copy: bool = False, move_pages: bool = False) -> None:
        """Transfers it to the machine of that name, or with `copy` gives that a read-only copy.

        With `move_pages` the sealed pages travel even if the two share a memory node.
        """
        flags = _READ_ONLY_COPY * bool(copy) | _MOVE_PAGES * bool(move_pages)
        self._call("send", name.encode(), url.encode(), c_uint(flags))

    def receive(self, timeout: float = math.inf) -> "Region":
        """For a waiting region. The timeout is in seconds."""
        end = time.monotonic() + timeout
        while True:
            try:
                self._call(
                    "receive", c_uint64(int(min(max(end - time.monotonic(), 0), _SLICE_SECONDS) * 1e9))
                )
                return self
            except FarsealError as error:
                if not str(error).startswith(_NONE_CAME):
                    raise
            if time.monotonic() >= end:
                raise FarsealError(f"{_NONE_CAME} in {timeout:g} s")

    def resolve(self) -> None:
        """Asks again whether a hand-off that is in doubt was accepted."""
        self._call("resolve")


class Monitor:
    """This process as an admitted node. The other arguments are FarMemory's, and hold for each region."""

    def __init__(
        self, authority: str, machine_file: str | Path, listen: str | None = None, **paging: Any
    ) -> None:
        options = ctypes.byref(far.c_options(far.paging_of(**paging)))
        words = (authority.encode(), os.fsencode(machine_file), listen.encode() if listen else None)
        self._handle = _owned(self, _library().farseal_join(options, *words), "farseal_leave")
        self.node_id: int = _library().farseal_monitor_id(self._handle)
        self.url: str = _library().farseal_monitor_url(self._handle).decode()

    def create(self, size: int) -> Region:
        """A valid region of zeros."""
        if not 0 < operator.index(size) < 1 << 63:
            raise FarsealError(f"a region cannot have {size} bytes")
        return Region(self._handle, size)

    def expect(self) -> Region:
        """A waiting region."""
        return Region(self._handle, 0)

    def receive(self, timeout: float = math.inf) -> Region:
        return self.expect().receive(timeout)
