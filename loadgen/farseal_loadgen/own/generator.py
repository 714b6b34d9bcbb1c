"""The load generator for a workload file. It also fills the server, and finds out whether the two fit."""

import ctypes
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from farseal_loadgen.accounting import Fields, Link
from farseal_loadgen.errors import UnfitError
from farseal_loadgen.generator import SILENCE_NS, LoadGenerator, PointOptions
from farseal_loadgen.loop import Limits
from farseal_loadgen.own.file import Requests
from farseal_loadgen.own.judging import JudgingLoop
from farseal_loadgen.own.ways import Way
from farseal_loadgen.own.workload import OwnBatch, OwnWorkload
from farseal_loadgen.point import warn
from farseal_loadgen.ring import Chunk
from farseal_loadgen.schedule import NS_PER_SECOND
from farseal_loadgen.trace import Outcome, Trace

FIRST_ANSWER_SECONDS = 10

_PROBES = 16
_LOAD_WINDOW = 16
_LOAD_STEP_REQUESTS = 16384
_LOAD_STEP_BYTES = 8 << 20
_DATAGRAM_WINDOW_BYTES = 64 << 10  # more at once could overflow the server's socket


class OwnGenerator(LoadGenerator):
    def __init__(
        self, library: ctypes.CDLL, way: Way, workload: OwnWorkload, seed: int, options: PointOptions
    ) -> None:
        super().__init__(library, way.target, workload, seed, options)
        self._way, self._own, self._link = way, workload, way.link
        self._loop = self._judging = JudgingLoop(library, way.target, workload.file, way.log, way.translator)
        self._bytes_per_request = workload.bytes_per_request
        self._has_warned = False

    @property
    def first_wrong(self) -> str | None:
        return self._judging.first_wrong

    def fill(self, on_progress: Callable[[int], None]) -> None:
        """Sends the file's load(), once each. `on_progress` is given their bytes so far."""
        done, step, step_bytes = 0, [], 0
        for payload in self._own.file.loading():
            step.append(payload)
            step_bytes += len(payload)
            # The first goes alone, to find a server of another protocol quickly.
            if not done or len(step) == _LOAD_STEP_REQUESTS or step_bytes >= _LOAD_STEP_BYTES:
                self._fill(step, is_first=not done)
                done, step, step_bytes = done + step_bytes, [], 0
                on_progress(done)
        self._fill(step, is_first=False)

    def probe(self) -> None:
        """Raises unless the server gives a right reply to one of a few requests."""
        batch = self._own.draw(_PROBES, self._closed_loop_random)
        outcomes = self._send(batch, _PROBES, FIRST_ANSWER_SECONDS * NS_PER_SECOND)
        if outcomes[Outcome.RIGHT]:
            return
        if not outcomes[Outcome.WRONG]:
            raise self._silence()
        raise UnfitError(
            f"{self._way.server} does not fit {self._own.file.path}: none of its first"
            f" {outcomes[Outcome.WRONG]} replies is right; {self.first_wrong}"
        )

    def measure(self, rate_rps: float, duration_ns: int) -> Fields:
        return super().measure(rate_rps, duration_ns) | self._way.fields

    def clear_backlog(self) -> None:
        self._way.prepare()
        if self._link != Link.STREAM:
            super().clear_backlog()

    def _fill(self, payloads: list[bytes], is_first: bool) -> None:
        path = self._own.file.path
        while payloads:
            window = _LOAD_WINDOW
            if self._link == Link.DATAGRAMS:
                window = min(window, _DATAGRAM_WINDOW_BYTES // max(map(len, payloads)))
            batch = self._own.batch(Requests(payloads, [0] * len(payloads)))
            if is_first:
                outcomes = self._send(batch, window, FIRST_ANSWER_SECONDS * NS_PER_SECOND)
            else:
                outcomes = self._send(batch, window, NS_PER_SECOND, SILENCE_NS)
            if outcomes[Outcome.WRONG]:
                raise UnfitError(f"{self._way.server} did not take the data of {path}: {self.first_wrong}")
            if is_first and not outcomes[Outcome.RIGHT]:
                raise self._silence()
            if outcomes[Outcome.LOST] or not outcomes[Outcome.RIGHT]:
                raise UnfitError(f"{self._way.server} did not answer every request of load() in {path}")
            payloads = payloads[outcomes[Outcome.RIGHT] :]

    def _send(self, batch: OwnBatch, window: int, send_ns: int, wait_ns: int = 0) -> Counter[Outcome]:
        chunks = iter([(batch, np.zeros(len(batch), np.uint64))])
        limits = Limits(send_ns, send_ns + wait_ns, window, may_drop=False)
        self._run(chunks, len(batch), limits, lambda _: None, 0)
        return self._latest

    def _silence(self) -> UnfitError:
        server, path = self._way.server, self._own.file.path
        if unfinished := self._way.unfinished():
            return UnfitError(
                f"{server} sent {unfinished}, in which the REPLY_END of {path} found no end"
                f" within {FIRST_ANSWER_SECONDS} s"
            )
        return UnfitError(
            f"{server} did not answer the requests of {path} within {FIRST_ANSWER_SECONDS} s:"
            " it may speak another protocol"
        )

    def _run(
        self,
        chunks: Iterator[Chunk],
        capacity: int,
        limits: Limits,
        record: Callable[[Trace], None],
        rate_rps: float,
    ) -> int:
        strays = super()._run(chunks, capacity, limits, record, rate_rps)
        if self._way.log.had_no_room and not self._has_warned:
            self._has_warned = True
            warn(
                self._options.curve,
                f"replies came faster than the check() of {self._own.file.path} judged them, so sending"
                " had to wait, and that is in the figures; shorten --duration, or make check() quicker",
            )
        return strays
