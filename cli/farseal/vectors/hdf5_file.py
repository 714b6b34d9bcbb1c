"""ann-benchmarks' files, which hold the base, the queries and their neighbours, and name the metric."""

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from farseal.errors import FarsealError
from farseal.vectors.matrix import Matrix, Rows, check_array

_METRICS = {
    **dict.fromkeys(("euclidean", "l2"), "l2"),
    **dict.fromkeys(("angular", "cosine"), "cosine"),
    **dict.fromkeys(("dot", "ip", "inner_product", "normalized"), "ip"),
}
_H5PY_ERRORS = (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError)


class _Endless(io.FileIO):
    """A file with zeros after its end, since HDF5 opens none that is shorter than its header says."""

    _CLAIMED_BYTES = 1 << 43

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if whence == os.SEEK_END:
            return super().seek(self._CLAIMED_BYTES + offset)
        return super().seek(offset, whence)

    def readinto(self, buffer: Any, /) -> int:
        view = memoryview(buffer).cast("B")
        present = super().readinto(view) or 0
        view[present:] = bytes(len(view) - present)
        return len(view)


class Hdf5File:
    """A context manager."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._cut_at: int | None = None  # its length, if it is cut short
        with contextlib.ExitStack() as stack, self._reported():
            try:
                self._file = stack.enter_context(h5py.File(path, "r", locking=False))
            except OSError:
                self._file = stack.enter_context(h5py.File(stack.enter_context(_Endless(path)), "r"))
                self._cut_at = path.stat().st_size
            self._cleanup = stack.pop_all()

    def __enter__(self) -> "Hdf5File":
        return self

    def __exit__(self, *_outcome: object) -> None:
        self._cleanup.close()

    def metric(self) -> str | None:
        with self._reported():
            named = self._file.attrs.get("distance")
        if named is None:
            return None
        name = named.decode(errors="replace") if isinstance(named, bytes) else str(named)
        if name.lower() not in _METRICS:
            raise FarsealError(f"{self._path} is for the distance {name!r}, and not for l2, ip or cosine")
        return _METRICS[name.lower()]

    def has_whole(self, key: str) -> bool:
        try:
            matrix = self.matrix(key) if self._cut_at or key in self._file else None
        except FarsealError:
            if self._cut_at:
                return False
            raise
        return matrix is not None and matrix.whole_rows == matrix.rows

    def matrix(self, key: str) -> Matrix:
        name = f"{self._path}'s {key}"
        with self._reported():
            dataset = self._file[key] if key in self._file else None  # noqa: SIM401  (get() hides damage)
            if not isinstance(dataset, h5py.Dataset):
                present = ", ".join(map(repr, list(self._file)[:8])) or "nothing"
                raise FarsealError(
                    f"{self._path} has no data set {key!r}, as ann-benchmarks' files do: it has {present}"
                )
            check_array(name, dataset.shape or (), dataset.dtype)
            rows, dimension = dataset.shape
            whole = min(rows, self._rows_before(dataset, self._cut_at)) if self._cut_at else rows

        def read(first: int, end: int) -> Rows:
            with self._reported():
                block: Rows = dataset[first:end]
            return block

        return Matrix(
            name, dataset.dtype, dimension, rows, whole, read, dataset.chunks[0] if dataset.chunks else 1
        )

    @staticmethod
    def _rows_before(dataset: Any, end: int) -> int:
        """How many of the first rows lie wholly before that offset in the file."""
        rows: int = dataset.shape[0]
        if not dataset.chunks:
            offset: int | None = dataset.id.get_offset()
            row_bytes: int = max(1, dataset.shape[1] * dataset.id.get_type().get_size())
            return 0 if offset is None else max(0, end - offset) // row_bytes
        height, width = dataset.chunks
        present = set()
        with contextlib.suppress(*_H5PY_ERRORS):  # the chunks' index may be cut short too
            dataset.id.chunk_iter(
                lambda chunk: (
                    present.add(chunk.chunk_offset) if chunk.byte_offset + chunk.size <= end else None
                )
            )
        columns = range(0, max(1, dataset.shape[1]), width)
        lacking = (row for row in range(0, rows, height) if any((row, at) not in present for at in columns))
        return next(lacking, rows)

    @contextlib.contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except _H5PY_ERRORS as error:
            if self._cut_at:
                raise FarsealError(
                    f"{self._path} is truncated: HDF5 cannot find the data in its {self._cut_at:,} bytes"
                ) from error
            raise FarsealError(f"{self._path} cannot be read as HDF5: {error}") from error
