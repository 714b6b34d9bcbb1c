"""Warms one server up, finds its peak, and measures it at chosen rates."""

import ctypes
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from farseal_loadgen.accounting import Fields, Link, Tally, replies_within
from farseal_loadgen.errors import LoadError
from farseal_loadgen.histogram import Histogram
from farseal_loadgen.interval_log import IntervalLog
from farseal_loadgen.loop import Limits, NativeLoop, Target
from farseal_loadgen.parts import packet_count
from farseal_loadgen.point import Point
from farseal_loadgen.ring import Chunk
from farseal_loadgen.schedule import NS_PER_SECOND, poisson_slices
from farseal_loadgen.trace import SLOT, Outcome, Trace
from farseal_loadgen.workloads import Workload

CLOSED_LOOP_WINDOW = 128
SILENCE_NS = 30 * NS_PER_SECOND

_RING_BYTES = 384 << 20  # about 4.2 million small requests
_CHUNK_BYTES = 2 << 20
_BACKLOG_PROBES = 16
_UNSHED_PACKETS = 256  # a server sheds from a longer queue
_PAGE_BYTES = 4096
_DRAIN_NS = NS_PER_SECOND
_WARM_UP_ROUND_NS = NS_PER_SECOND // 4
_WARM_UP_LIMIT_SECONDS = 120


@dataclass(frozen=True)
class PointOptions:
    warm_up_ns: int | None = None  # None is a tenth of the point, and at most a second
    log: IntervalLog | None = None
    curve: str | None = None  # its name, for warnings


class LoadGenerator:
    _link = Link.QUEUE

    def __init__(
        self,
        library: ctypes.CDLL,
        target: Target,
        workload: Workload,
        seed: int,
        options: PointOptions | None = None,
        threads: int = 1,
    ) -> None:
        self.wrong_replies = 0  # in every run so far, warm-ups included
        self._loop = NativeLoop(library, target, threads, getattr(workload, "translator", None))
        self._target = target
        self._threads = threads
        self._workload = workload
        self._seed = seed
        self._options = options or PointOptions()
        self._closed_loop_random = np.random.default_rng([seed, 0])
        self._turns = 0
        self._peak_guess_rps = 10_000.0
        self._latest: Counter[Outcome] = Counter()
        request_bytes = workload.draw(1, np.random.default_rng(0)).requests.itemsize
        self._bytes_per_request = request_bytes + SLOT.itemsize
        # A translator may lengthen the requests.
        packets = packet_count(getattr(workload, "longest_request_bytes", request_bytes))
        self._window = min(CLOSED_LOOP_WINDOW, _UNSHED_PACKETS // packets)

    @property
    def first_wrong(self) -> str | None:
        """What was wrong with the first wrong reply, if the workload can say."""
        return getattr(self._workload, "first_wrong", None)

    def warm_up(self, local_bytes: int) -> None:
        """Loads the server until the dirty pages that filling it left behind have been replaced."""
        deadline = time.monotonic() + _WARM_UP_LIMIT_SECONDS
        enough = self._fetches() + 1.5 * local_bytes / _PAGE_BYTES
        while time.monotonic() < deadline:
            before = self._fetches()
            requests = self.peak(_WARM_UP_ROUND_NS) * _WARM_UP_ROUND_NS / NS_PER_SECOND
            after = self._fetches()
            if after >= enough or after - before < 0.02 * requests:  # or the data is all local
                return

    def peak(self, duration_ns: int) -> float:
        """Replies a second in a closed loop."""
        while True:
            count = int(1.5 * self._peak_guess_rps * duration_ns / NS_PER_SECOND) + 4 * CLOSED_LOOP_WINDOW
            self._peak_guess_rps, took_ns = self._closed_rate(count, duration_ns)
            if took_ns >= duration_ns / 2:
                return self._peak_guess_rps

    def measure(self, rate_rps: float, duration_ns: int) -> Fields:
        """One open-loop point, after a warm-up at the same rate that is left out of it."""
        point = self.new_point(rate_rps, duration_ns)
        self.take_turn(point)
        point.warn_if_behind(self._options.curve)
        return point.fields()

    def new_point(self, rate_rps: float, turn_ns: int) -> Point:
        warm_up_ns = self._options.warm_up_ns
        if warm_up_ns is None:
            warm_up_ns = min(turn_ns // 10, NS_PER_SECOND)
        on_interval = self._log_interval if self._options.log else None
        tally = Tally(warm_up_ns, warm_up_ns + turn_ns, self._workload.operations, self._link, on_interval)
        conditions = getattr(self._workload, "conditions", {})  # FAISS's data set and recall
        return Point(rate_rps, warm_up_ns, turn_ns, tally, {**conditions, "generator_threads": self._threads})

    def take_turn(self, point: Point) -> None:
        """Adds one run to the point. Generators with one seed give their nth turns the same requests."""
        self._turns += 1
        random = np.random.default_rng([self._seed, self._turns])
        rate_rps, end_ns = point.rate_rps, point.warm_up_ns + point.turn_ns
        schedule = poisson_slices(rate_rps, end_ns, _CHUNK_BYTES // self._bytes_per_request, random)
        chunks = ((self._workload.draw(len(due_ns), random), due_ns) for due_ns in schedule)
        expected = rate_rps * end_ns / NS_PER_SECOND
        capacity = self._capacity(int(expected + 8 * math.sqrt(expected)) + 16, rate_rps)

        self.clear_backlog()
        before = self._target.counters()
        limits = Limits(end_ns + _DRAIN_NS, end_ns + _DRAIN_NS)
        point.strays += self._run(chunks, capacity, limits, point.tally.add, rate_rps)
        point.counters.update({name: value - before[name] for name, value in self._target.counters().items()})
        point.answered += self._answered()
        point.tally.end_turn()

    def clear_backlog(self) -> None:
        """The server takes requests in order, so once it answers new ones it is done with the old ones."""
        if self._latest[Outcome.LOST]:
            self._run_closed(_BACKLOG_PROBES, 1, SILENCE_NS, lambda _: None)
            del self._latest[Outcome.LOST]  # a probe that was shed is no backlog

    def _capacity(self, requests: int, rate_rps: float) -> int:
        """As much of a run as memory allows is built first, since building takes a core from the server."""
        return min(requests, _RING_BYTES // self._bytes_per_request)

    def _fetches(self) -> int:
        return self._target.counters().get("fetches", 0)

    def _answered(self) -> int:
        return self._latest[Outcome.RIGHT] + self._latest[Outcome.WRONG]

    def _log_interval(self, start_ns: int, end_ns: int, latency: Histogram, wire: Histogram) -> None:
        if self._options.log:
            start, end = (self._loop.started_at + time_ns / NS_PER_SECOND for time_ns in (start_ns, end_ns))
            self._options.log.write(start, end, latency, wire)

    def _closed_rate(self, count: int, duration_ns: int) -> tuple[float, int]:
        """Also returns the time to the last reply, which is short if the server uses up the requests."""
        replies = last_ns = 0

        def record(trace: Trace) -> None:
            nonlocal replies, last_ns
            replies += replies_within(trace, duration_ns // 10, duration_ns)
            last_ns = max(last_ns, int(trace.slots["received_ns"].max()))

        self.clear_backlog()
        self._run_closed(count, self._window, duration_ns, record)
        took_ns = last_ns + 1 if self._latest[Outcome.UNSENT] == 0 else max(last_ns, duration_ns)
        if replies == 0 or took_ns < duration_ns / 2:
            return self._answered() * NS_PER_SECOND / took_ns, took_ns
        return replies * NS_PER_SECOND / (min(took_ns, duration_ns) - duration_ns // 10), took_ns

    def _run_closed(self, count: int, window: int, duration_ns: int, record: Callable[[Trace], None]) -> None:
        step = _CHUNK_BYTES // self._bytes_per_request
        sizes = (min(step, count - first) for first in range(0, count, step))
        chunks = (
            (self._workload.draw(size, self._closed_loop_random), np.zeros(size, np.uint64)) for size in sizes
        )
        limits = Limits(duration_ns, duration_ns + SILENCE_NS, window, may_drop=self._link != Link.STREAM)
        self._run(chunks, self._capacity(count, self._peak_guess_rps), limits, record, self._peak_guess_rps)
        if not self._answered():
            raise LoadError(f"the server answered nothing for {SILENCE_NS // NS_PER_SECOND} s")

    def _run(
        self,
        chunks: Iterator[Chunk],
        capacity: int,
        limits: Limits,
        record: Callable[[Trace], None],
        rate_rps: float,
    ) -> int:
        def count_and_record(trace: Trace) -> None:
            self._latest.update(dict(zip(Outcome, np.bincount(trace.outcomes).tolist(), strict=False)))
            record(trace)

        self._latest.clear()
        strays = self._loop.stream(chunks, capacity, limits, count_and_record)
        self.wrong_replies += self._latest[Outcome.WRONG]
        return strays
