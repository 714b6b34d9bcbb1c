"""When each request is due."""

import numpy as np

from farseal_loadgen.protocol import Words

NS_PER_SECOND = 1_000_000_000


def poisson_schedule(rate_rps: float, length_ns: int, random: np.random.Generator) -> Words:
    """Ascending times in [0, length_ns), in nanoseconds, with exponential gaps."""
    # A Poisson process is a Poisson number of arrivals, each placed uniformly.
    count = random.poisson(rate_rps * length_ns / NS_PER_SECOND)
    return np.sort(random.integers(length_ns, size=count, dtype=np.uint64))
