"""Estimates from a trace how many misses its program would have with more local memory."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from farseal import replay

_PERCENTS = (5, 7.5, 10, 15, 20, 25, 30, 40, 50, 60, 70, 80, 90, 100)
# A trace lacks the hits that its own cap allowed, so it says little about caps that are near that one.
_LEAST_CAP_RATIO = 2
# How far a curve must sag below a straight line to have a knee, as a share of its height.
_LEAST_SAG = 0.2


@dataclass(frozen=True)
class MissCurve:
    peak_pages: int
    caps: list[int]  # in pages; empty if the trace's own cap was too large
    misses: dict[str, list[int]]  # for each cap, by policy

    def knee(self, policy: str) -> int | None:
        """The place in `caps` beyond which more memory saves misses more slowly, if there is one."""
        if len(self.caps) < 3 or not (misses := self.misses[policy])[0]:
            return None
        line = np.interp(self.caps, [self.caps[0], self.caps[-1]], [misses[0], misses[-1]])
        sag = (line - misses) / misses[0]
        return int(sag.argmax()) if sag.max() >= _LEAST_SAG else None


def _peak_pages(accesses: NDArray[np.uint64]) -> int:
    """The most pages that were in use at once."""
    pages = accesses & ~replay.DISCARDED
    by_page = np.argsort(pages, kind="stable")
    is_live = (accesses == pages)[by_page]
    was_live = np.append(False, is_live[:-1] & (np.diff(pages[by_page]) == 0))
    changes = np.empty(len(pages), np.int8)
    changes[by_page] = is_live.astype(np.int8) - was_live
    return int(changes.cumsum(dtype=np.int64).max())


def estimate(accesses: NDArray[np.uint64], traced_cap: int, policy: str) -> MissCurve:
    peak = _peak_pages(accesses)
    all_caps = sorted({int(peak * percent / 100) for percent in _PERCENTS})
    caps = [cap for cap in all_caps if cap >= _LEAST_CAP_RATIO * traced_cap]
    return MissCurve(peak, caps, replay.misses(accesses, caps, (policy, "lru", "optimum")))
