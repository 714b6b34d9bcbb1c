"""Warms one server up, finds its peak, and measures it at chosen rates."""

import ctypes
import time

import numpy as np

from farseal_loadgen.accounting import Fields, completion_rate, summarize
from farseal_loadgen.loop import LoadError, NativeLoop, Outcome, Target, Trace
from farseal_loadgen.protocol import Words
from farseal_loadgen.schedule import NS_PER_SECOND, poisson_schedule
from farseal_loadgen.workloads import Batch, Workload

MAX_REQUESTS_PER_RUN = 50_000_000  # each takes about 100 bytes while it is prepared and run

_PAGE_BYTES = 4096
_CLOSED_LOOP_WINDOW = 128
_DRAIN_NS = NS_PER_SECOND
_SILENCE_NS = 30 * NS_PER_SECOND
_WARM_UP_ROUND_NS = NS_PER_SECOND // 4
_WARM_UP_LIMIT_SECONDS = 120


class LoadGenerator:
    def __init__(self, library: ctypes.CDLL, target: Target, workload: Workload, seed: int) -> None:
        self.wrong_replies = 0  # in every run so far, warm-ups included
        self._loop = NativeLoop(library, target)
        self._target = target
        self._workload = workload
        self._seed = seed
        self._closed_loop_random = np.random.default_rng([seed, 0])
        self._points = 0
        self._peak_guess_rps = 10_000.0
        self._backlog = False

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
        count = int(1.5 * self._peak_guess_rps * duration_ns / NS_PER_SECOND) + 4 * _CLOSED_LOOP_WINDOW
        trace = self._run_closed(min(count, MAX_REQUESTS_PER_RUN), _CLOSED_LOOP_WINDOW, duration_ns)
        # The run is shorter than asked if the server uses up the requests, and longer if it is very slow.
        end_ns = min(duration_ns, int(trace.received_ns.max()) + 1)
        rate = completion_rate(trace, end_ns // 10, end_ns)
        self._peak_guess_rps = rate or completion_rate(trace, 0, int(trace.received_ns.max()) + 1)
        return self._peak_guess_rps

    def measure(self, rate_rps: float, duration_ns: int) -> Fields:
        """One open-loop point, after a warm-up at the same rate that is left out of it."""
        self._points += 1
        random = np.random.default_rng([self._seed, self._points])
        start_ns = warm_up_ns(duration_ns)
        end_ns = start_ns + duration_ns
        due_ns = poisson_schedule(rate_rps, end_ns, random)
        batch = self._workload.draw(len(due_ns), random)

        self._clear_backlog()
        fetches_before = self._fetches()
        trace = self._run(batch, due_ns, None, end_ns + _DRAIN_NS, end_ns + _DRAIN_NS)
        fetches_per_request = (self._fetches() - fetches_before) / max(
            1, int(np.count_nonzero(trace.answered))
        )
        summary = summarize(trace, start_ns, end_ns, self._workload.operations)
        return {
            **getattr(self._workload, "conditions", {}),  # FAISS's data set and recall
            "offered_rps": rate_rps,
            **summary,
            # Counters are read only between runs, so the warm-up's share is taken off in proportion.
            "fetches": round(fetches_per_request * summary["completed"]),
            "duration_s": duration_ns / NS_PER_SECOND,
            "warm_up_s": start_ns / NS_PER_SECOND,
            "timestamps": "software",
        }

    def _fetches(self) -> int:
        return self._target.counters()["fetches"]

    def _clear_backlog(self) -> None:
        """The server takes requests in order, so once it answers new ones it has taken all the old ones."""
        if self._backlog:
            self._backlog = False
            self._run_closed(_CLOSED_LOOP_WINDOW, 1, _SILENCE_NS)

    def _run_closed(self, count: int, window: int, duration_ns: int) -> Trace:
        self._clear_backlog()
        batch = self._workload.draw(count, self._closed_loop_random)
        trace = self._run(batch, np.zeros(count, np.uint64), window, duration_ns, duration_ns + _SILENCE_NS)
        if not trace.answered.any():
            raise LoadError(f"the server answered nothing for {_SILENCE_NS // NS_PER_SECOND} s")
        return trace

    def _run(
        self, batch: Batch, due_ns: Words, window: int | None, send_until_ns: int, wait_until_ns: int
    ) -> Trace:
        trace = self._loop.run(
            batch, due_ns, send_until_ns=send_until_ns, wait_until_ns=wait_until_ns, window=window
        )
        self.wrong_replies += trace.count(Outcome.WRONG)
        self._backlog = trace.count(Outcome.LOST) > 0
        return trace


def warm_up_ns(duration_ns: int) -> int:
    return min(duration_ns // 10, NS_PER_SECOND)
