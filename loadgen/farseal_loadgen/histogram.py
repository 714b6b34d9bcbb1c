"""Delays in HdrHistogram's buckets, to three significant digits, recorded an array at a time."""

import numpy as np
from hdrh.histogram import HdrHistogram

from farseal_loadgen.protocol import Words

_HIGHEST_NS = 2**47 - 1  # a day and a half
_DIGITS = 3
_HALF_BUCKET_BITS = 10  # what those digits need
_THOUSANDTHS = {"p50_us": 500, "p99_us": 990, "p999_us": 999}


class Histogram:
    def __init__(self) -> None:
        self.total = 0
        self._largest_ns = 0
        self._hdr = HdrHistogram(1, _HIGHEST_NS, _DIGITS)
        self._counts = np.frombuffer(self._hdr.counts, np.int64)

    def record(self, delays_ns: Words) -> None:
        if not len(delays_ns):
            return
        values = np.minimum(delays_ns, _HIGHEST_NS).astype(np.int64)
        shifts = np.maximum(np.frexp(values)[1] - (_HALF_BUCKET_BITS + 1), 0)
        counts = np.bincount((shifts << _HALF_BUCKET_BITS) + (values >> shifts))
        self._counts[: len(counts)] += counts
        self._largest_ns = max(self._largest_ns, int(values.max()))
        self.total += len(values)

    def percentiles(self, population: int) -> dict[str, float | None]:
        """By nearest rank, rounded up. Members of the population that have no delay rank slowest."""
        at_most = np.cumsum(self._counts)
        ranks = {name: -(-population * share // 1000) for name, share in _THOUSANDTHS.items()}
        return {
            name: self._top_of(int(np.searchsorted(at_most, rank))) / 1000 if 0 < rank <= self.total else None
            for name, rank in ranks.items()
        }

    def as_hdr(self) -> HdrHistogram:
        if self.total:
            used = np.flatnonzero(self._counts)
            self._hdr.set_internal_tacking_values(int(used[0]), int(used[-1]), self.total)
        return self._hdr

    def _top_of(self, bucket: int) -> int:
        return min(int(self._hdr.get_value_from_index(bucket + 1)) - 1, self._largest_ns)
