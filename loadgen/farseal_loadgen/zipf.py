"""Skewed keys: the one of rank k is asked for in proportion to 1 / k^theta."""

import math

import numpy as np
from numpy.typing import NDArray

from farseal_loadgen.protocol import Words
from farseal_loadgen.workloads import Batch, KeyedWorkload

Reals = NDArray[np.float64]


def zipf_ranks(items: int, theta: float, count: int, random: np.random.Generator) -> Words:
    """Exact for any theta, with no table, by Hörmann and Derflinger's rejection-inversion. Rank 1 is 0."""
    power = 1 - theta

    def area(x: Reals) -> Reals:
        return np.expm1(power * np.log(x)) / power if power else np.log(x)

    def inverse_area(y: Reals) -> Reals:
        return np.exp(np.log1p(power * y) / power) if power else np.exp(y)

    low, high = area(np.array([1.5, items + 0.5])) - [1, 0]
    ranks = np.empty(count, np.uint64)
    pending = np.arange(count)
    while len(pending):
        points = random.uniform(low, high, len(pending))
        nearest = np.clip(np.rint(inverse_area(points)), 1, items)
        ranks[pending] = nearest - 1
        pending = pending[points < area(nearest + 0.5) - nearest**-theta]
    return ranks


def zipf_keys(items: int, theta: float, count: int, random: np.random.Generator) -> Words:
    """Popular keys are spread out, or they would share a few pages."""
    stride = min(int(items * 0.618), (1 << 63) // items)  # rank times stride fits in 64 bits
    while math.gcd(stride, items) != 1:
        stride += 1
    return zipf_ranks(items, theta, count, random) * np.uint64(stride) % np.uint64(items)


class ZipfWorkload:
    """Another workload's requests, for skewed keys."""

    def __init__(self, uniform: KeyedWorkload, theta: float) -> None:
        self.data_bytes = uniform.data_bytes
        self.operations = uniform.operations
        self.uniform = uniform
        self._theta = theta

    def draw(self, count: int, random: np.random.Generator) -> Batch:
        return self.uniform.draw_for(zipf_keys(self.uniform.items, self._theta, count, random), random)
