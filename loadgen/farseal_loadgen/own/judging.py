"""Runs the native loop, and has a workload file judge the replies before they are accounted for."""

import ctypes
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from farseal_loadgen.loop import Limits, NativeLoop, Target
from farseal_loadgen.own.file import WorkloadFile, exchange
from farseal_loadgen.own.reply_log import ReplyLog
from farseal_loadgen.own.workload import OwnBatch
from farseal_loadgen.ring import Chunk
from farseal_loadgen.trace import Outcome, Trace

_MOST_DESCRIBED = 1000


class _Judge:
    """Stands in front of a target. It puts judging off until the log is filling, since that takes a core."""

    def __init__(self, target: Target, file: WorkloadFile, log: ReplyLog) -> None:
        self.first_wrong: str | None = None
        self._target, self._file, self._log = target, file, log
        self.begin(0)

    def begin(self, first_id: int) -> None:
        # The requests that are built and not yet accounted for.
        self._first_id = first_id
        self._payloads: list[bytes] = []
        self._is_wrong = bytearray()
        self._memories: deque[tuple[int, NDArray[np.uint8]]] = deque()  # each with the id after its last
        self._wrong: dict[int, str] = {}  # described, while there is no first_wrong

    def add(self, batch: OwnBatch) -> None:
        self._payloads += batch.payloads
        self._is_wrong += bytes(len(batch))
        self._memories.append((self._first_id + len(self._payloads), batch.memory))

    def correct(self, trace: Trace) -> None:
        """Marks the wrong replies in the run's next trace, and forgets its requests."""
        self._judge()
        count = len(trace.slots)
        is_wrong = np.frombuffer(self._is_wrong[:count], np.bool_) & trace.answered
        trace.outcomes[is_wrong] = Outcome.WRONG
        end_id = self._first_id + count
        for request_id in [each for each in self._wrong if each < end_id]:
            described = self._wrong.pop(request_id)
            if is_wrong[request_id - self._first_id]:  # and not too late to count
                self.first_wrong = self.first_wrong or described
        del self._payloads[:count], self._is_wrong[:count]
        self._first_id = end_id
        while self._memories and self._memories[0][0] <= end_id:
            self._memories.popleft()

    def _judge(self) -> None:
        is_right, payloads, first_id = self._file.is_right, self._payloads, self._first_id
        for request_id, reply, is_cut_short in self._log.take():
            place = request_id - first_id
            if 0 <= place < len(payloads) and (is_cut_short or not is_right(payloads[place], reply)):
                self._is_wrong[place] = True
                if not self.first_wrong and len(self._wrong) < _MOST_DESCRIBED:
                    cut = ", and the connection then ended before REPLY_END" if is_cut_short else ""
                    self._wrong[request_id] = exchange(payloads[place], reply) + cut

    @contextmanager
    def attach(self, client: int) -> Iterator[None]:
        with self._target.attach(client):
            try:
                yield
            finally:
                self._log.close()  # or detaching could wait for a sender that waits for us

    def check_alive(self) -> None:
        self._target.check_alive()
        if self._log.is_filling:
            self._judge()

    def counters(self) -> Mapping[str, int]:
        return self._target.counters()


class JudgingLoop(NativeLoop):
    """Its chunks must hold OwnBatches."""

    def __init__(
        self, library: ctypes.CDLL, target: Target, file: WorkloadFile, log: ReplyLog, translator: int | None
    ) -> None:
        self._judge, self._log = _Judge(target, file, log), log
        super().__init__(library, self._judge, 1, (lambda _: translator) if translator else None)

    @property
    def first_wrong(self) -> str | None:
        return self._judge.first_wrong

    def stream(
        self, chunks: Iterator[Chunk], capacity: int, limits: Limits, record: Callable[[Trace], None]
    ) -> int:
        def kept() -> Iterator[Chunk]:
            for batch, due_ns in chunks:
                assert isinstance(batch, OwnBatch)
                self._judge.add(batch)
                yield batch, due_ns

        def correct_and_record(trace: Trace) -> None:
            self._judge.correct(trace)
            record(trace)

        self._judge.begin(self._next_id)
        self._log.open(capacity)
        return super().stream(kept(), capacity, limits, correct_and_record)
