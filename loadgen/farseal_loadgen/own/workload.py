"""A workload file's requests, in the form that the native loop sends."""

import random
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farseal_loadgen.own.file import Requests, WorkloadFile
from farseal_loadgen.own.reply_ends import RULE
from farseal_loadgen.protocol import REQUEST, Operation, make_requests
from farseal_loadgen.trace import SLOT
from farseal_loadgen.workloads import Batch

_SAMPLE_REQUESTS = 1000
_SAMPLE_BYTES = 8 << 20
_PYTHON_BYTES = 56  # for a bytes object, and its place in a list


@dataclass(frozen=True)
class OwnBatch(Batch):
    """Each request points to its bytes in `memory`, as loadgen/native/own/reply_log.h describes."""

    payloads: list[bytes]
    memory: NDArray[np.uint8]


class OwnWorkload:
    """Making one tries the file's functions that need no server."""

    def __init__(self, file: WorkloadFile, data_bytes: int | None) -> None:
        self.file = file
        self.data_bytes = data_bytes or 0
        classes: Any = IntEnum("classes", [name.upper() for name in file.classes], start=0)  # type: ignore[misc]
        self.operations: tuple[Operation, ...] = tuple(classes)
        self._rule_bytes = RULE.size if file.transport == "tcp" else 0

        source, count, total = random.Random(0), 0, 0
        while count < _SAMPLE_REQUESTS and total < _SAMPLE_BYTES:
            total += len(self.batch(file.requests(1, source)).payloads[0])
            count += 1
        # What a request takes while it waits in the ring. Python and the native loop each have its bytes.
        fixed = REQUEST.itemsize + SLOT.itemsize + _PYTHON_BYTES + self._rule_bytes
        self.bytes_per_request = fixed + 2 * total // count

    def draw(self, count: int, generator: np.random.Generator) -> OwnBatch:
        return self.batch(self.file.requests(count, random.Random(generator.bytes(16))))

    def batch(self, requests: Requests) -> OwnBatch:
        payloads = pieces = requests.payloads
        if self._rule_bytes:
            pieces = [piece for payload in payloads for piece in (payload, self.file.end_rule(payload))]
        memory = np.frombuffer(b"".join(pieces), np.uint8)
        lengths = np.fromiter(map(len, payloads), np.uint64, len(payloads))
        steps = lengths + np.uint64(self._rule_bytes)
        native = make_requests(Operation.READ, np.cumsum(steps) - steps + np.uint64(memory.ctypes.data))
        native["operation"] = requests.classes
        native["count"] = lengths
        no_bodies = np.zeros(len(payloads), np.uint64)
        return OwnBatch(native, no_bodies, no_bodies, payloads, memory)
