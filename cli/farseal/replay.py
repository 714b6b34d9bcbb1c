"""Counts the misses that a list of accesses would have, under other caps and eviction policies."""

from collections.abc import Sequence
from ctypes import c_int64, c_uint32, c_void_p

import numpy as np
from numpy.typing import NDArray

from farseal import native
from farseal.errors import FarsealError

DISCARDED = np.uint64(1 << 63)  # on a page number: the program has no more use for the page

_MOST_ACCESSES = (1 << 31) - 1


def misses(pages: NDArray[np.uint64], caps: Sequence[int], policies: Sequence[str]) -> dict[str, list[int]]:
    """Each policy's misses at each cap, which is in pages. A page's first touch is no miss.

    A policy is "lru", "optimum" (Belady's) or one of --eviction's."""
    if len(pages) > _MOST_ACCESSES:
        raise FarsealError(f"at most {_MOST_ACCESSES:,} accesses can be replayed")
    distinct, places = np.unique(pages & ~DISCARDED, return_inverse=True)
    accesses = (places + 1).astype(np.uint32) | (pages >> np.uint64(63) << np.uint64(31)).astype(np.uint32)

    def replay(policy: str, cap: int) -> int:
        sizes = c_uint32(len(accesses)), c_uint32(len(distinct))
        cells = c_uint32(max(1, min(cap, len(distinct))))
        count: int = native.call(
            "farseal_replay", c_int64, c_void_p(accesses.ctypes.data), *sizes, policy.encode(), cells
        )
        if count < 0:
            raise native.last_error()
        return count

    return {policy: [replay(policy, cap) for cap in caps] for policy in policies}
