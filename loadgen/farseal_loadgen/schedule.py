"""When each request is due."""

from collections.abc import Iterator

import numpy as np

from farseal_loadgen.protocol import Words

NS_PER_SECOND = 1_000_000_000


def poisson_schedule(rate_rps: float, length_ns: int, random: np.random.Generator) -> Words:
    """Ascending times in [0, length_ns), in nanoseconds, with exponential gaps."""
    # A Poisson process is a Poisson number of arrivals, each placed uniformly.
    count = random.poisson(rate_rps * length_ns / NS_PER_SECOND)
    return np.sort(random.integers(length_ns, size=count, dtype=np.uint64))


def poisson_slices(
    rate_rps: float, length_ns: int, slice_requests: int, random: np.random.Generator
) -> Iterator[Words]:
    """The same process in pieces of about `slice_requests`. It has no memory, so the seams do not show."""
    slice_ns = max(1, int(min(slice_requests * NS_PER_SECOND / rate_rps, length_ns)))
    for start_ns in range(0, length_ns, slice_ns):
        due_ns = poisson_schedule(rate_rps, min(slice_ns, length_ns - start_ns), random)
        if len(due_ns):
            yield due_ns + np.uint64(start_ns)
