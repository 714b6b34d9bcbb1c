"""What became of a stretch of requests."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

# loadgen/native/load_loop.h has the same layout, and describes the fields.
SLOT = np.dtype(
    [
        *((name, "<u8") for name in ("due_ns", "body_digest", "sent_ns", "received_ns")),
        *((name, "<u8") for name in ("wire_sent_ns", "wire_received_ns")),
        ("body_bytes", "<u4"),
        ("outcome", "u1"),
        ("held", "?"),
        ("padding", "V10"),
    ],
    align=True,
)


class Outcome(IntEnum):
    UNSENT = 0
    LOST = 1
    RIGHT = 2
    WRONG = 3


@dataclass(frozen=True)
class Trace:
    operations: NDArray[np.uint8]
    slots: NDArray[np.void]

    @property
    def outcomes(self) -> NDArray[np.uint8]:
        return self.slots["outcome"]

    @property
    def answered(self) -> NDArray[np.bool_]:
        return self.outcomes >= Outcome.RIGHT

    def count(self, outcome: Outcome) -> int:
        return int(np.count_nonzero(self.outcomes == outcome))
