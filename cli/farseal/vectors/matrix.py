"""A file's rows of numbers, whatever its layout."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farseal.errors import FarsealError

Rows = NDArray[Any]

_BLOCK_BYTES = 4 << 20
_LARGEST_BLOCK_BYTES = 128 << 20


@dataclass(frozen=True)
class Matrix:
    name: str  # for messages
    dtype: np.dtype[Any]
    dimension: int
    rows: int  # by the file's header, or else with a last one that is cut short
    whole_rows: int  # those at its start that are all there
    read: Callable[[int, int], Rows]  # from one whole row up to another
    rows_per_chunk: int = 1  # reading any of a chunk's rows costs as much as reading all

    def describe_cut(self) -> str:
        claimed = f" of its {self.rows:,}" if self.rows > self.whole_rows + 1 else ""
        return f"{self.name} is truncated: it has {self.whole_rows:,}{claimed} rows whole"

    def blocks(self, rows: int) -> Iterator[tuple[int, Rows]]:
        """The first `rows` in order, a few megabytes at a time, each with the number of its first row."""
        if rows > self.whole_rows:
            raise FarsealError(f"{self.describe_cut()}, and {rows:,} are needed")
        row_bytes = self.dimension * max(self.dtype.itemsize, 4)
        chunks = max(1, _BLOCK_BYTES // (row_bytes * self.rows_per_chunk))
        step = min(chunks * self.rows_per_chunk, max(1, _LARGEST_BLOCK_BYTES // row_bytes))
        for first in range(0, rows, step):
            yield first, self.read(first, min(first + step, rows))


def check_array(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """For the layouts that can hold any array."""
    if dtype.kind not in "fiu":
        raise FarsealError(f"{name} holds values of the type {dtype}, which are not integers or floats")
    if len(shape) != 2 or min(shape) < 0:
        raise FarsealError(f"{name} has the shape {shape}, and not two axes with a row for each vector")
