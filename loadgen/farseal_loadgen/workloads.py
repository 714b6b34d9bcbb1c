"""What to ask each application, and a model of its data that gives the right answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from farseal_loadgen.protocol import (
    DEFAULT_VALUE_BYTES,
    KEY_BYTES,
    MOST_BODY_BYTES,
    WORD_BYTES,
    Operation,
    Words,
    digest,
    make_requests,
)

_SUMMARY_BYTES = 2 * WORD_BYTES  # of a scan, or of a value that is too long for a reply
_MOST_REMEMBERED = 1 << 23  # digests; with more records than this, few are asked for twice
_WORDS_PER_CHUNK = 1 << 15  # keeps the model's temporaries in the CPU's cache


@dataclass(frozen=True)
class Batch:
    """Requests, each with the length and digest of the right reply's body."""

    requests: NDArray[np.void]
    body_bytes: Words
    body_digests: Words

    def __len__(self) -> int:
        return len(self.requests)


class Workload(Protocol):
    @property
    def data_bytes(self) -> int:
        """What the application holds: the size asked for, rounded up to whole items."""

    @property
    def operations(self) -> tuple[Operation, ...]:
        """The classes that latency is reported for."""

    def draw(self, count: int, random: np.random.Generator) -> Batch: ...


@runtime_checkable
class KeyedWorkload(Workload, Protocol):
    """One whose requests each name an item, so that the items can be chosen in other ways."""

    items: int

    def draw_for(self, indices: Words, random: np.random.Generator) -> Batch: ...


def seeded_words(seed: int, positions: Words) -> Words:
    """SplitMix64's outputs at those positions."""
    words = positions + np.uint64(1)
    words *= np.uint64(0x9E3779B97F4A7C15)
    words += np.uint64(seed)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(multiplier)
    words ^= words >> np.uint64(31)
    return words


class ArrayWorkload:
    """Reads of uniformly random elements."""

    operations = (Operation.READ,)

    def __init__(self, size_bytes: int, seed: int) -> None:
        self.seed = seed
        self.items = -(-size_bytes // WORD_BYTES)
        self.data_bytes = self.items * WORD_BYTES

    def draw(self, count: int, random: np.random.Generator) -> Batch:
        return self.batch(random.integers(self.items, size=count, dtype=np.uint64))

    def draw_for(self, indices: Words, random: np.random.Generator) -> Batch:
        return self.batch(indices)

    def batch(self, indices: Words) -> Batch:
        return Batch(
            make_requests(Operation.READ, indices),
            np.full(len(indices), WORD_BYTES, np.uint64),
            digest(seeded_words(self.seed, indices)[:, np.newaxis]),
        )


class RocksDbWorkload:
    """GETs of uniformly random keys, with a few SCANs among them."""

    operations = (Operation.GET, Operation.SCAN)

    def __init__(
        self,
        size_bytes: int,
        seed: int,
        scan_share: float = 0.01,
        scan_records: int = 100,
        value_bytes: int = DEFAULT_VALUE_BYTES,
    ) -> None:
        self.seed = seed
        self.value_bytes = value_bytes
        self._value_words = -(-value_bytes // WORD_BYTES)
        self.scan_share = scan_share
        self.scan_records = scan_records
        self.items = -(-size_bytes // (KEY_BYTES + value_bytes))
        self.data_bytes = self.items * (KEY_BYTES + value_bytes)
        self._known_digests = np.zeros(self.items, np.uint64) if self.items <= _MOST_REMEMBERED else None

    def draw(self, count: int, random: np.random.Generator) -> Batch:
        return self.draw_for(random.integers(self.items, size=count, dtype=np.uint64), random)

    def draw_for(self, indices: Words, random: np.random.Generator) -> Batch:
        return self.batch(indices, random.random(len(indices)) < self.scan_share)

    def batch(self, indices: Words, is_scan: NDArray[np.bool_]) -> Batch:
        requests = make_requests(Operation.GET, indices)
        requests["operation"][is_scan] = Operation.SCAN
        requests["count"][is_scan] = self.scan_records
        digests = np.empty(len(indices), np.uint64)
        get_bytes, digests[~is_scan] = self._get_bodies(indices[~is_scan])
        digests[is_scan] = digest(self._scan_summaries(indices[is_scan]))
        return Batch(requests, np.where(is_scan, _SUMMARY_BYTES, get_bytes).astype(np.uint64), digests)

    def values(self, indices: Words) -> Words:
        """One row of words for each record. A last partial word is padded with zeros."""
        positions = indices[:, np.newaxis] * np.uint64(self._value_words) + np.arange(
            self._value_words, dtype=np.uint64
        )
        words = seeded_words(self.seed, positions)
        if rest := self.value_bytes % WORD_BYTES:
            words[:, -1] &= np.uint64((1 << 8 * rest) - 1)
        return words

    def _get_bodies(self, indices: Words) -> tuple[int, Words]:
        """Their length, and their digests."""
        digests = self._value_digests(indices)
        if self.value_bytes <= MOST_BODY_BYTES:
            return self.value_bytes, digests
        first_words = seeded_words(self.seed, indices * np.uint64(self._value_words))
        return _SUMMARY_BYTES, digest(np.column_stack((first_words, digests)))

    def _value_digests(self, indices: Words) -> Words:
        if self._known_digests is None:
            return self._work_out_digests(indices)
        unknown = indices[self._known_digests[indices] == 0]
        self._known_digests[unknown] = self._work_out_digests(unknown)
        return self._known_digests[indices]

    def _work_out_digests(self, indices: Words) -> Words:
        distinct, places = np.unique(indices, return_inverse=True)
        digests = np.empty(len(distinct), np.uint64)
        step = _WORDS_PER_CHUNK // self._value_words
        for start in range(0, len(distinct), step):
            chunk = slice(start, start + step)
            digests[chunk] = digest(self.values(distinct[chunk]))
        return digests[places]

    def _scan_summaries(self, firsts: Words) -> Words:
        indices = np.add.outer(firsts, np.arange(self.scan_records, dtype=np.uint64))
        present = indices < self.items
        digests = np.zeros(indices.shape, np.uint64)
        digests[present] = self._value_digests(indices[present])
        return np.column_stack((present.sum(axis=1, dtype=np.uint64), digest(digests)))


class EchoWorkload:
    """Requests with random contents. The native loop compares each reply with its request."""

    operations = (Operation.ECHO,)
    data_bytes = 0

    def draw(self, count: int, random: np.random.Generator) -> Batch:
        requests = make_requests(Operation.ECHO, random.integers(2**64, size=count, dtype=np.uint64))
        return Batch(requests, np.zeros(count, np.uint64), np.zeros(count, np.uint64))


WORKLOADS: dict[str, Callable[[int, int], Workload]] = {"array": ArrayWorkload, "rocksdb": RocksDbWorkload}
