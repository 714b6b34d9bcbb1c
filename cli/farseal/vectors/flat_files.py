"""The layouts that are a header and then bare numbers. They are read in pieces, so any size will do."""

import io
import os
import struct
import tokenize
import warnings
from typing import Any

import numpy as np
from numpy.lib import format as npy

from farseal.errors import FarsealError
from farseal.vectors.matrix import Matrix, Rows, check_array

BIN_HEADER = struct.Struct("<II")  # rows and dimension

_DIMENSION = struct.Struct("<i")
_LONGEST_NPY_HEADER = 1 << 16


class FlatFile:
    def __init__(self, name: str, descriptor: int) -> None:
        self._name = name
        self._descriptor = descriptor
        self._bytes = os.fstat(descriptor).st_size

    def vecs(self, component: str) -> Matrix:
        """TEXMEX's layout: each row starts with its dimension."""
        dtype = np.dtype(component)
        (dimension,) = self._header(_DIMENSION, "first dimension field")
        row_bytes = _DIMENSION.size + max(dimension, 0) * dtype.itemsize

        def read(first: int, end: int) -> Rows:
            rows = self._array(first * row_bytes, (end - first) * row_bytes, np.dtype("u1"))
            rows = rows.reshape(-1, row_bytes)
            claimed = rows[:, : _DIMENSION.size].view("<i4")[:, 0]
            if (other := np.flatnonzero(claimed != dimension)).size:
                raise FarsealError(
                    f"{self._name} has an inconsistent dimension: vector {first + other[0]} has"
                    f" {claimed[other[0]]}, and the first has {dimension}"
                )
            return rows[:, _DIMENSION.size :].view(dtype)

        whole, rest = divmod(self._bytes, row_bytes)
        return Matrix(self._name, dtype, dimension, whole + bool(rest), whole, read)

    def bin(self, component: str, arrays: int = 1) -> Matrix:
        """big-ann-benchmarks' layout. Its ground truths have two `arrays`: ids, and then distances."""
        dtype = np.dtype(component)
        rows, dimension = self._header(BIN_HEADER, "header")
        expected = BIN_HEADER.size + arrays * rows * dimension * dtype.itemsize
        if self._bytes > expected:
            raise FarsealError(
                f"{self._name} has {self._bytes:,} bytes, which is more than its header's {rows:,} rows of"
                f" {dimension:,} {dtype.name} take: does its name have the right ending?"
            )
        return self._by_rows(BIN_HEADER.size, rows, dimension, dtype)

    def npy(self) -> Matrix:
        """numpy.load would refuse a file that is cut short."""
        start = io.BytesIO(os.pread(self._descriptor, _LONGEST_NPY_HEADER, 0))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about headers that Python 2 wrote
                is_first = npy.read_magic(start) == (1, 0)
                read_header: Any = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
                shape, is_fortran, dtype = read_header(start)
        except (
            ValueError,
            TypeError,
            LookupError,
            SyntaxError,
            RecursionError,
            tokenize.TokenError,
        ) as error:
            raise FarsealError(f"{self._name} has no header of a .npy file: {error}") from error
        check_array(self._name, shape, dtype)
        rows, dimension = map(int, shape)
        if self._bytes > start.tell() + rows * dimension * dtype.itemsize:
            raise FarsealError(
                f"{self._name} goes on after its {rows:,} rows: was it saved to several times?"
            )
        return (self._by_columns if is_fortran else self._by_rows)(start.tell(), rows, dimension, dtype)

    def _by_rows(self, offset: int, rows: int, dimension: int, dtype: np.dtype[Any]) -> Matrix:
        row_bytes = dimension * dtype.itemsize

        def read(first: int, end: int) -> Rows:
            return self._array(offset + first * row_bytes, (end - first) * dimension, dtype).reshape(
                -1, dimension
            )

        whole = min(rows, (self._bytes - offset) // max(row_bytes, 1))
        return Matrix(self._name, dtype, dimension, rows, whole, read)

    def _by_columns(self, offset: int, rows: int, dimension: int, dtype: np.dtype[Any]) -> Matrix:
        def read(first: int, end: int) -> Rows:
            starts = (offset + (column * rows + first) * dtype.itemsize for column in range(dimension))
            return np.stack([self._array(start, end - first, dtype) for start in starts]).T

        in_last_column = (self._bytes - offset) // dtype.itemsize - (dimension - 1) * rows
        return Matrix(self._name, dtype, dimension, rows, min(rows, max(0, in_last_column)), read)

    def _header(self, layout: struct.Struct, what: str) -> tuple[int, ...]:
        if self._bytes < layout.size:
            raise FarsealError(f"{self._name} is truncated: it ends inside its {what}")
        return layout.unpack(self._array(0, layout.size, np.dtype("u1")).tobytes())

    def _array(self, offset: int, count: int, dtype: np.dtype[Any]) -> Rows:
        try:
            data = os.pread(self._descriptor, count * dtype.itemsize, offset)
        except OSError as error:
            raise FarsealError(f"cannot read {self._name}: {error.strerror}") from error
        if len(data) < count * dtype.itemsize:
            raise FarsealError(f"{self._name} got shorter while it was being read")
        return np.frombuffer(data, dtype)
