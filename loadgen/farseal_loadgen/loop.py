"""Runs the native loop of loadgen/native against a target."""

import ctypes
import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack
from ctypes import c_bool, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from farseal_loadgen.errors import LoadError
from farseal_loadgen.protocol import Operation, Words
from farseal_loadgen.ring import Chunk, Ring
from farseal_loadgen.schedule import NS_PER_SECOND
from farseal_loadgen.signatures import declare
from farseal_loadgen.trace import SLOT, Outcome, Trace
from farseal_loadgen.workloads import Batch

__all__ = ["FIRST_ID", "Limits", "LoadError", "NativeLoop", "Outcome", "Target", "Trace"]

FIRST_ID = 1 << 16  # smaller ids are left for probing a server

# Each time this thread wakes it may take a core from the server or the RNIC, so it sleeps through a run.
_LONGEST_SLEEP_SECONDS = 0.5
_SHORTEST_SLEEP_SECONDS = 0.01
_STUCK_AFTER_SECONDS = 30
_CLOSED_LOOP_PATIENCE_NS = NS_PER_SECOND
_UNLIMITED = 2**64 - 1
_LANE_START_NS = 3_000_000  # allowed for each lane's thread to start, before the run does


class Target(Protocol):
    """A server that is up, and the way to it."""

    def attach(self, client: int) -> AbstractContextManager[object]:
        """Polls the fabric::PacketClient at that address until the context ends."""

    def check_alive(self) -> None:
        """Raises if the server, or the way to it, has ended."""

    def counters(self) -> Mapping[str, int]:
        """The server's own, or none if they are out of reach."""


@dataclass(frozen=True)
class Limits:
    send_until_ns: int
    wait_until_ns: int
    window: int | None = None  # most requests outstanding; None makes the loop open
    may_drop: bool = True  # whether a request may never be answered, so that a closed loop must give it up


class _Plan(ctypes.Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("capacity", "first_id", "window", "patience_ns")),
        *((name, c_uint64) for name in ("send_until_ns", "wait_until_ns", "request_bytes")),
        ("requests", c_void_p),
        ("slots", c_void_p),
        ("echo", c_bool),
        ("lane", c_uint32),
        ("lanes", c_uint32),
        ("start_ns", c_uint64),
        ("translator", c_void_p),
    )


_SIGNATURES = {
    "supply": (None, c_void_p, c_uint64, c_bool),
    "create": (c_void_p, ctypes.POINTER(_Plan)),
    "settled": (c_uint64, c_void_p),
    "finished": (c_bool, c_void_p),
    "held": (c_bool, c_void_p),
    "strays": (c_uint64, c_void_p),
    "destroy": (None, c_void_p),
}


class NativeLoop:
    """Numbers the requests across runs, so that one run's late replies are never taken for another's.

    With several `lanes`, that many native loops share each run's one schedule. The target must then take them
    all at once, and poll them on CLOCK_MONOTONIC. `translator` gives the address of a lane's Translator.
    """

    def __init__(
        self,
        library: ctypes.CDLL,
        target: Target,
        lanes: int = 1,
        translator: Callable[[int], int] | None = None,
    ) -> None:
        declare(library, "load", _SIGNATURES)
        self.started_at = 0.0  # the latest run, in seconds since the epoch
        self._library = library
        self._target = target
        self._lanes = lanes
        self._translator = translator
        self._next_id = FIRST_ID

    def run(
        self,
        batch: Batch,
        due_ns: Words,
        *,
        send_until_ns: int,
        wait_until_ns: int,
        window: int | None = None,
    ) -> Trace:
        """Sends one batch, and returns all that became of it."""
        if any(len(array) != len(batch) for array in (due_ns, batch.body_bytes, batch.body_digests)):
            raise ValueError("a run needs one time and one expected reply for each request")
        slots = [np.zeros(0, SLOT)]
        limits = Limits(send_until_ns, wait_until_ns, window)
        chunks = [(batch, due_ns)] if len(batch) else []
        self.stream(iter(chunks), len(batch), limits, lambda trace: slots.append(trace.slots))
        return Trace(batch.requests["operation"], np.concatenate(slots, dtype=SLOT))

    def stream(
        self, chunks: Iterator[Chunk], capacity: int, limits: Limits, record: Callable[[Trace], None]
    ) -> int:
        """Sends each request when it is due, holding at most `capacity` of them, and records all in order.

        The first `capacity` are built before the run starts. Returns the number of stray replies.
        """
        self.started_at = time.time()
        if (first := next(chunks, None)) is None:
            return 0
        ring = Ring(first, chunks, capacity)
        while ring.fill():
            pass
        lanes = min(self._lanes, limits.window or self._lanes)
        lead_ns = lanes * _LANE_START_NS if lanes > 1 else 0
        self.started_at = time.time() + lead_ns / NS_PER_SECOND
        start_ns = time.monotonic_ns() + lead_ns if lead_ns else 0
        clients: list[int] = []
        try:
            clients.extend(self._create(ring, limits, lane, lanes, start_ns) for lane in range(lanes))
            self._supply(clients, ring)
            with ExitStack() as attached:
                for client in clients:
                    attached.enter_context(self._target.attach(client))
                self._attend(clients, ring, limits, record)
            held = any(map(self._library.farseal_load_held, clients))
            strays = sum(map(self._library.farseal_load_strays, clients))
        finally:
            for client in clients:
                self._library.farseal_load_destroy(client)
            self._next_id += ring.supplied
        for trace in itertools.chain(ring.empty(ring.supplied), ring.leftovers()):
            trace.slots["held"][trace.outcomes == Outcome.UNSENT] = held
            record(trace)
        return int(strays)

    def _create(self, ring: Ring, limits: Limits, lane: int, lanes: int, start_ns: int) -> int:
        plan = _Plan(
            capacity=len(ring.slots),
            first_id=self._next_id,
            window=len(range(lane, limits.window, lanes)) if limits.window else _UNLIMITED,
            patience_ns=_CLOSED_LOOP_PATIENCE_NS if limits.window and limits.may_drop else _UNLIMITED,
            send_until_ns=limits.send_until_ns,
            wait_until_ns=limits.wait_until_ns,
            request_bytes=ring.requests.itemsize,
            requests=ring.requests.ctypes.data,
            slots=ring.slots.ctypes.data,
            echo=bool(ring.requests["operation"][0] == Operation.ECHO),
            lane=lane,
            lanes=lanes,
            start_ns=start_ns,
            translator=self._translator(lane) if self._translator else None,
        )
        client: int | None = self._library.farseal_load_create(plan)
        if not client:
            raise LoadError("the native load loop refused its plan")
        return client

    def _supply(self, clients: list[int], ring: Ring) -> None:
        for client in clients:
            self._library.farseal_load_supply(client, ring.supplied, ring.complete)

    def _attend(
        self, clients: list[int], ring: Ring, limits: Limits, record: Callable[[Trace], None]
    ) -> None:
        start = time.monotonic()
        while not all(map(self._library.farseal_load_finished, clients)):
            # Timed first, since a target that judges replies may be busy until long after the run's end.
            is_stuck = time.monotonic() - start > limits.wait_until_ns / NS_PER_SECOND + _STUCK_AFTER_SECONDS
            self._target.check_alive()
            if is_stuck:
                raise LoadError("the load generator is no longer being polled")
            if not ring.complete:
                for trace in ring.empty(min(map(self._library.farseal_load_settled, clients))):
                    record(trace)
                while ring.fill():
                    self._supply(clients, ring)
            in_hand = ring.last_due_ns / NS_PER_SECOND - (time.monotonic() - start)
            pause = in_hand if ring.complete else in_hand / 8
            time.sleep(min(max(pause, _SHORTEST_SLEEP_SECONDS), _LONGEST_SLEEP_SECONDS))
        self._target.check_alive()
