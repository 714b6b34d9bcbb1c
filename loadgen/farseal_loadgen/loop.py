"""Runs the native loop of loadgen/native against a target."""

import ctypes
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from farseal_loadgen.protocol import Words
from farseal_loadgen.schedule import NS_PER_SECOND
from farseal_loadgen.workloads import Batch

# Each time this thread wakes it may take a core from the server or the RNIC, so it sleeps through a run.
_LONGEST_SLEEP_SECONDS = 0.5
_SHORTEST_SLEEP_SECONDS = 0.01
_STUCK_AFTER_SECONDS = 30


class LoadError(Exception):
    """The load could not be offered, or its results could not be written."""


class Target(Protocol):
    """A server that is up, and the RNIC in front of it."""

    def attach(self, client: int) -> AbstractContextManager[object]:
        """Polls the fabric::PacketClient at that address until the context ends."""

    def check_alive(self) -> None:
        """Raises if the server has ended."""

    def counters(self) -> Mapping[str, int]: ...


class Outcome(IntEnum):
    UNSENT = 0
    LOST = 1
    RIGHT = 2
    WRONG = 3


@dataclass(frozen=True)
class Trace:
    """What became of each request. Times count from the run's start, and are 0 if it never happened."""

    operations: NDArray[np.uint8]
    due_ns: Words
    sent_ns: Words
    received_ns: Words
    outcomes: NDArray[np.uint8]
    stray_replies: int = 0  # duplicates, and ids that were never sent

    @property
    def answered(self) -> NDArray[np.bool_]:
        return self.outcomes >= Outcome.RIGHT

    def count(self, outcome: Outcome) -> int:
        return int(np.count_nonzero(self.outcomes == outcome))


class _Plan(ctypes.Structure):
    _fields_ = (
        ("count", ctypes.c_uint64),
        ("first_id", ctypes.c_uint64),
        ("window", ctypes.c_uint64),
        ("send_until_ns", ctypes.c_uint64),
        ("wait_until_ns", ctypes.c_uint64),
        ("request_bytes", ctypes.c_uint64),
        ("requests", ctypes.c_void_p),
        ("due_ns", ctypes.c_void_p),
        ("body_bytes", ctypes.c_void_p),
        ("body_digests", ctypes.c_void_p),
        ("sent_ns", ctypes.c_void_p),
        ("received_ns", ctypes.c_void_p),
        ("outcomes", ctypes.c_void_p),
    )


class _Strays(ctypes.Structure):
    _fields_ = (("late", ctypes.c_uint64), ("duplicate", ctypes.c_uint64), ("unknown", ctypes.c_uint64))


class NativeLoop:
    """Numbers the requests across runs, so that one run's late replies are never taken for another's."""

    def __init__(self, library: ctypes.CDLL, target: Target) -> None:
        library.farseal_load_create.argtypes = (ctypes.POINTER(_Plan),)
        library.farseal_load_create.restype = ctypes.c_void_p
        library.farseal_load_finished.argtypes = (ctypes.c_void_p,)
        library.farseal_load_finished.restype = ctypes.c_bool
        library.farseal_load_strays.argtypes = (ctypes.c_void_p, ctypes.POINTER(_Strays))
        library.farseal_load_strays.restype = None
        library.farseal_load_destroy.argtypes = (ctypes.c_void_p,)
        library.farseal_load_destroy.restype = None
        self._library = library
        self._target = target
        self._next_id = 1

    def run(
        self,
        batch: Batch,
        due_ns: Words,
        *,
        send_until_ns: int,
        wait_until_ns: int,
        window: int | None = None,
    ) -> Trace:
        """Sends each request when it is due, with at most `window` outstanding if one is given."""
        count = len(batch)
        inputs = [np.ascontiguousarray(batch.requests)]
        inputs += [np.ascontiguousarray(a, np.uint64) for a in (due_ns, batch.body_bytes, batch.body_digests)]
        if any(len(array) != count for array in inputs):
            raise ValueError("a run needs one time and one expected reply for each request")
        sent_ns, received_ns = np.empty(count, np.uint64), np.empty(count, np.uint64)
        outcomes = np.empty(count, np.uint8)
        plan = _Plan(
            count,
            self._next_id,
            count + 1 if window is None else window,
            send_until_ns,
            wait_until_ns,
            batch.requests.itemsize,
            *(array.ctypes.data for array in (*inputs, sent_ns, received_ns, outcomes)),
        )
        self._next_id += count

        client = self._library.farseal_load_create(plan)
        if not client:
            raise LoadError("the native load loop refused its plan")
        strays = _Strays()
        try:
            with self._target.attach(client):
                self._wait(client, int(due_ns[-1]) if count else 0, wait_until_ns)
            self._library.farseal_load_strays(client, strays)
        finally:
            self._library.farseal_load_destroy(client)
        operations = batch.requests["operation"]
        return Trace(operations, due_ns, sent_ns, received_ns, outcomes, strays.duplicate + strays.unknown)

    def _wait(self, client: int, last_due_ns: int, wait_until_ns: int) -> None:
        start = time.monotonic()
        while not self._library.farseal_load_finished(client):
            self._target.check_alive()
            elapsed = time.monotonic() - start
            if elapsed > wait_until_ns / NS_PER_SECOND + _STUCK_AFTER_SECONDS:
                raise LoadError("the RNIC has stopped polling the load generator")
            until_last_due = last_due_ns / NS_PER_SECOND - elapsed
            time.sleep(min(max(until_last_due, _SHORTEST_SLEEP_SECONDS), _LONGEST_SLEEP_SECONDS))
        self._target.check_alive()
