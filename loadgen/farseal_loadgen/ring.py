"""The bounded memory that requests pass through: filled ahead of the native loop, and emptied behind it."""

import itertools
from collections.abc import Iterator

import numpy as np

from farseal_loadgen.protocol import Words
from farseal_loadgen.trace import SLOT, Trace
from farseal_loadgen.workloads import Batch

Chunk = tuple[Batch, Words]  # requests, and when each is due

_LONGEST_TRACE = 1 << 15


class Ring:
    def __init__(self, first: Chunk, rest: Iterator[Chunk], capacity: int) -> None:
        self.requests = np.zeros(capacity, first[0].requests.dtype)
        # Each slot gets a cache line to itself.
        spare = np.zeros((capacity + 1) * SLOT.itemsize, np.uint8)
        self.slots = spare[-spare.ctypes.data % SLOT.itemsize :][: capacity * SLOT.itemsize].view(SLOT)
        self.supplied = 0
        self.last_due_ns = 0
        self._emptied = 0
        self._rest = rest
        self._waiting: Chunk | None = first

    @property
    def complete(self) -> bool:
        return self._waiting is None

    def fill(self) -> bool:
        """Adds up to one chunk. Returns whether there was both room and something to add."""
        place = self.supplied % len(self.slots)
        room = min(len(self.slots) - (self.supplied - self._emptied), len(self.slots) - place)
        if self._waiting is None or room == 0:
            return False
        batch, due_ns = self._waiting
        count = min(room, len(batch))
        # As plain bytes, which numpy copies many times faster than it does fields.
        self.requests[place : place + count].view("u1")[:] = np.ascontiguousarray(
            batch.requests[:count]
        ).view("u1")
        slots = self.slots[place : place + count]
        slots.view("u1")[:] = 0
        slots["due_ns"] = due_ns[:count]
        slots["body_bytes"] = batch.body_bytes[:count]
        slots["body_digest"] = batch.body_digests[:count]
        self.supplied += count
        self.last_due_ns = int(due_ns[count - 1])
        remainder = Batch(batch.requests[count:], batch.body_bytes[count:], batch.body_digests[count:])
        self._waiting = (remainder, due_ns[count:]) if len(remainder) else next(self._rest, None)
        return True

    def empty(self, total: int) -> Iterator[Trace]:
        """The run's first `total` requests, less those taken before. A trace is good until the next fill."""
        while self._emptied < total:
            place = self._emptied % len(self.slots)
            end = min(place + min(total - self._emptied, _LONGEST_TRACE), len(self.slots))
            self._emptied += end - place
            yield Trace(self.requests["operation"][place:end], self.slots[place:end])

    def leftovers(self) -> Iterator[Trace]:
        """The requests that never found room, as unsent."""
        for batch, due_ns in itertools.chain([self._waiting] if self._waiting else [], self._rest):
            slots = np.zeros(len(batch), SLOT)
            slots["due_ns"] = due_ns
            yield Trace(batch.requests["operation"], slots)
