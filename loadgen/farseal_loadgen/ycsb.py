"""YCSB's six core workloads, as requests that a translator completes and judges."""

from dataclasses import dataclass

import numpy as np

from farseal_loadgen.accounting import Fields
from farseal_loadgen.protocol import KEY_BYTES, Operation, Words, make_requests
from farseal_loadgen.workloads import Batch
from farseal_loadgen.zipf import zipf_keys, zipf_ranks

LONGEST_SCAN = 100
FROM_NEWEST = 1 << 63  # in an index, whose other bits then count back from the newest acknowledged record

_THETA = 0.99
_SCRAMBLED_RANKS = 10**10
_FNV_OFFSET, _FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3


@dataclass(frozen=True)
class Mix:
    shares: dict[Operation, float]
    reads_latest: bool = False

    @property
    def writes(self) -> bool:
        return not self.shares.keys() <= {Operation.GET, Operation.SCAN}


MIXES = {
    "ycsb-a": Mix({Operation.GET: 0.5, Operation.SET: 0.5}),
    "ycsb-b": Mix({Operation.GET: 0.95, Operation.SET: 0.05}),
    "ycsb-c": Mix({Operation.GET: 1.0}),
    "ycsb-d": Mix({Operation.GET: 0.95, Operation.INSERT: 0.05}, reads_latest=True),
    "ycsb-e": Mix({Operation.SCAN: 0.95, Operation.INSERT: 0.05}),
    "ycsb-f": Mix({Operation.GET: 0.5, Operation.RMW: 0.5}),
}


def scrambled_zipf_keys(items: int, count: int, random: np.random.Generator) -> Words:
    """YCSB's "zipfian": a rank among ten billion, whatever `items` is, hashed onto the keys by FNV-1a.

    So the most popular key gets 3.8% of the requests, and about half of them fall almost evenly on all keys.
    """
    ranks = zipf_ranks(_SCRAMBLED_RANKS, _THETA, count, random)
    hashes = np.full(count, _FNV_OFFSET, np.uint64)
    for octets in ranks.view(np.uint8).reshape(count, 8).T:
        hashes ^= octets
        hashes *= np.uint64(_FNV_PRIME)
    return np.abs(hashes.view(np.int64)).view(np.uint64) % np.uint64(items)


class YcsbWorkload:
    """Each request expects a verdict with no body. An INSERT gets its index when it is sent.

    `keys` is None for the mix's own distribution, 0 for uniform keys, or Zipf's theta.
    """

    def __init__(
        self, mix: str, size_bytes: int, value_bytes: int, seed: int, keys: float | None = None
    ) -> None:
        self.mix = MIXES[mix]
        self.seed = seed
        self.value_bytes = value_bytes
        self.items = -(-size_bytes // (KEY_BYTES + value_bytes))
        self.data_bytes = self.items * (KEY_BYTES + value_bytes)
        self.operations = tuple(self.mix.shares)
        self._keys = keys
        self.conditions: Fields = {"mix": mix, "value_bytes": value_bytes, "keys": self._keys_name()}

    @property
    def updatable(self) -> int:
        """How many of the records its requests may overwrite."""
        return self.items if {Operation.SET, Operation.RMW} & set(self.operations) else 0

    def draw(self, count: int, random: np.random.Generator) -> Batch:
        requests = make_requests(Operation.GET, self._draw_indices(count, random))
        requests["operation"] = random.choice(self.operations, count, p=list(self.mix.shares.values()))
        requests["index"][requests["operation"] == Operation.INSERT] = 0
        is_scan = requests["operation"] == Operation.SCAN
        requests["count"][is_scan] = random.integers(1, LONGEST_SCAN, is_scan.sum(), endpoint=True)
        return Batch(requests, np.zeros(count, np.uint64), np.zeros(count, np.uint64))

    def _draw_indices(self, count: int, random: np.random.Generator) -> Words:
        if self._keys:
            return zipf_keys(self.items, self._keys, count, random)
        if self._keys is not None:
            return random.integers(self.items, size=count, dtype=np.uint64)
        if self.mix.reads_latest:
            return zipf_ranks(self.items, _THETA, count, random) | np.uint64(FROM_NEWEST)
        return scrambled_zipf_keys(self.items, count, random)

    def _keys_name(self) -> str:
        if self._keys is None:
            return "latest" if self.mix.reads_latest else "zipfian"
        return f"zipf:{self._keys:g}" if self._keys else "uniform"
