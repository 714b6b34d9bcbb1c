"""Turns the traces of a run into counts and percentiles, in memory that does not depend on their number."""

from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farseal_loadgen.histogram import Histogram
from farseal_loadgen.protocol import Operation, Words
from farseal_loadgen.schedule import NS_PER_SECOND
from farseal_loadgen.trace import Outcome, Trace

Fields = dict[str, Any]
Mask = NDArray[np.bool_]
OnInterval = Callable[[int, int, Histogram, Histogram], None]  # start, end, latency and wire latency

# A generator has fallen behind if it is this late with this share of its requests.
LATE_NS = 1_000_000
_LATE_SHARE = 0.01


class Link(Enum):
    """The way to the server. Over a network, wire times come from the port's stamps."""

    QUEUE = auto()
    DATAGRAMS = auto()  # a full queue is then the sender's own, and not the server's
    STREAM = auto()


def replies_within(trace: Trace, start_ns: int, end_ns: int) -> int:
    """Whenever their requests were due."""
    received_ns = trace.slots["received_ns"]
    return int(np.count_nonzero(trace.answered & (received_ns >= start_ns) & (received_ns < end_ns)))


class _Account:
    def __init__(self) -> None:
        self._outcomes = np.zeros(len(Outcome), np.int64)
        self._latency = Histogram()

    def add(self, outcomes: NDArray[np.uint8], latency_ns: Words) -> None:
        self._outcomes += np.bincount(outcomes, minlength=len(Outcome))
        self._latency.record(latency_ns[outcomes >= Outcome.RIGHT])

    def summary(self) -> Fields:
        outcomes = self._outcomes.tolist()
        return {
            "scheduled": sum(outcomes),
            "completed": outcomes[Outcome.RIGHT] + outcomes[Outcome.WRONG],
            "lost": outcomes[Outcome.LOST],
            "unsent": outcomes[Outcome.UNSENT],
            "wrong": outcomes[Outcome.WRONG],
            **self._latency.percentiles(sum(outcomes)),
        }


class Tally:
    """Accounts for the requests due from `start_ns` on. Those before it were the warm-up. It pools any
    number of such runs, which are its turns.
    """

    def __init__(
        self,
        start_ns: int,
        end_ns: int,
        operations: Iterable[Operation],
        link: Link = Link.QUEUE,
        on_interval: OnInterval | None = None,
    ) -> None:
        self._start_ns, self._end_ns = start_ns, end_ns
        self._link = link
        self._all = _Account()
        self._classes = {operation: _Account() for operation in operations}
        self._replies = self._late = self._wire_lost = 0
        self._lag, self._wire = Histogram(), Histogram()
        self._intervals = _Intervals(start_ns, end_ns, on_interval) if on_interval else None
        self.turns = 0

    def add(self, trace: Trace) -> None:
        """Traces must come in the order of their schedule."""
        self._replies += replies_within(trace, self._start_ns, self._end_ns)
        first = np.searchsorted(trace.slots["due_ns"], np.uint64(self._start_ns))
        slots, operations = trace.slots[first:], trace.operations[first:]
        outcomes, due_ns = slots["outcome"].copy(), slots["due_ns"].copy()
        sent, answered = outcomes != Outcome.UNSENT, outcomes >= Outcome.RIGHT

        latency_ns = slots["received_ns"] - due_ns
        self._all.add(outcomes, latency_ns)
        for operation, account in self._classes.items():
            chosen = operations == operation
            account.add(outcomes[chosen], latency_ns[chosen])

        lag_ns = slots["sent_ns"] - due_ns
        self._lag.record(lag_ns[sent])
        late = ~sent | (lag_ns > LATE_NS)
        self._late += int(np.count_nonzero(late if self._link == Link.DATAGRAMS else late & ~slots["held"]))

        prefix = "" if self._link == Link.QUEUE else "wire_"
        left_ns, back_ns = slots[f"{prefix}sent_ns"], slots[f"{prefix}received_ns"]
        stamped = sent if self._link == Link.QUEUE else left_ns != 0
        timed = stamped & answered & (back_ns >= left_ns)
        wire_ns = back_ns - left_ns
        self._wire.record(wire_ns[timed])
        self._wire_lost += int(np.count_nonzero(stamped & ~answered))

        if self._intervals:
            self._intervals.add(due_ns, (latency_ns, answered), (wire_ns, timed))

    def end_turn(self) -> None:
        self.turns += 1
        if self._intervals:
            self._intervals.finish(next_start_ns=self._start_ns)

    def summary(self) -> Fields:
        counts = self._all.summary()
        measured_ns = self.turns * (self._end_ns - self._start_ns)
        return {
            "achieved_rps": round(self._replies * NS_PER_SECOND / measured_ns, 1),
            **counts,
            "classes": {kind.name.lower(): account.summary() for kind, account in self._classes.items()},
            "wire": {
                "samples": self._wire.total,
                **self._wire.percentiles(self._wire.total + self._wire_lost),
            },
            "sender_lag": self._lag.percentiles(counts["scheduled"]),
            "sent_late": self._late,
            "fell_behind": self._late > _LATE_SHARE * counts["scheduled"],
        }


class _Intervals:
    """Histograms for each second of the schedule."""

    def __init__(self, start_ns: int, end_ns: int, on_interval: OnInterval) -> None:
        self._start_ns, self._end_ns = start_ns, end_ns
        self._on_interval = on_interval
        self._histograms = (Histogram(), Histogram())

    def add(self, due_ns: Words, *series: tuple[Words, Mask]) -> None:
        first = 0
        while first < len(due_ns):
            end = int(np.searchsorted(due_ns, np.uint64(self._start_ns + NS_PER_SECOND)))
            for histogram, (delays_ns, known) in zip(self._histograms, series, strict=True):
                histogram.record(delays_ns[first:end][known[first:end]])
            if end < len(due_ns):
                self._advance()
            first = end

    def finish(self, next_start_ns: int) -> None:
        while self._start_ns < self._end_ns:
            self._advance()
        self._start_ns = next_start_ns

    def _advance(self) -> None:
        next_ns = self._start_ns + NS_PER_SECOND
        self._on_interval(self._start_ns, min(next_ns, self._end_ns), *self._histograms)
        self._start_ns, self._histograms = next_ns, (Histogram(), Histogram())
