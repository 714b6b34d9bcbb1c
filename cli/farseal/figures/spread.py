"""A quantity that was measured several times."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass

_CONFIDENCE = 0.95


@dataclass(frozen=True)
class Spread:
    """One value for each repeat, in order. A percentile among unanswered requests is infinite."""

    values: tuple[float, ...]

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Spread":
        return cls(tuple(math.inf if value is None else value for value in values))

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def low(self) -> float:
        return self._trimmed()[0]

    @property
    def high(self) -> float:
        return self._trimmed()[-1]

    def _trimmed(self) -> list[float]:
        """The narrowest range that holds the true median with 95% confidence, whatever the distribution.

        That is all the values, up to eight of them.
        """
        count = len(self.values)
        cut = 0
        while 2 * sum(math.comb(count, below) for below in range(cut + 2)) <= (1 - _CONFIDENCE) * 2**count:
            cut += 1
        return sorted(self.values)[cut : count - cut]

    def __truediv__(self, other: "Spread") -> "Spread":
        """Repeat by repeat, which cancels the machine's drift."""
        return Spread(tuple(_ratio(a, b) for a, b in zip(self.values, other.values, strict=True)))

    def __sub__(self, other: "Spread") -> "Spread":
        return Spread(tuple(a - b for a, b in zip(self.values, other.values, strict=True)))


def _ratio(top: float, bottom: float) -> float:
    if top == bottom:
        return 1.0
    return top / bottom if bottom else math.inf
