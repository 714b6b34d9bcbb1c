"""Opens a file by its name's ending, and checks what it holds."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from farseal.errors import FarsealError
from farseal.vectors.endings import BIN, HDF5, NPY, VECS, ending_of
from farseal.vectors.flat_files import FlatFile
from farseal.vectors.matrix import Matrix, Rows

if TYPE_CHECKING:
    from farseal.vectors.hdf5_file import Hdf5File

# These three are as in apps/protocol.h.
MAX_DIMENSION = 4096
NEIGHBOURS = 10
_MAX_COMPONENT = np.float32(1e17)

_LONGEST_TRUTH_ROW = 1 << 20


def open_hdf5(path: Path) -> "Hdf5File":
    from farseal.vectors.hdf5_file import Hdf5File  # h5py is slow to import

    _check_file(path)
    return Hdf5File(path)


def _check_file(path: Path) -> None:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise FarsealError(f"{path} is not a regular file, and it has to be read more than once")
        path.open("rb").close()
    except OSError as error:
        raise FarsealError(f"cannot read {path}: {error.strerror}") from error
    if status.st_size == 0:
        raise FarsealError(f"{path} is empty")


@contextmanager
def _opened(path: Path, hdf5_key: str) -> Iterator[Matrix]:
    ending = ending_of(path)
    if ending in HDF5:
        with open_hdf5(path) as hdf5:
            yield hdf5.matrix(hdf5_key)
        return
    _check_file(path)
    with path.open("rb") as file:
        flat = FlatFile(str(path), file.fileno())
        if ending in VECS:
            yield flat.vecs(VECS[ending])
        elif ending in BIN:
            yield flat.bin(BIN[ending])
        elif ending == NPY:
            yield flat.npy()
        else:  # big-ann-benchmarks' ground truths end in .bin or .ibin, or have names such as bigann-1M
            yield flat.bin("<i4", arrays=2)


@contextmanager
def open_vectors(path: Path, hdf5_key: str) -> Iterator[Matrix]:
    with _opened(path, hdf5_key) as matrix:
        if not 1 <= matrix.dimension <= MAX_DIMENSION:
            raise FarsealError(
                f"{matrix.name} has the dimension {matrix.dimension}, which is not from 1 to {MAX_DIMENSION}"
            )
        if matrix.rows == 0:
            raise FarsealError(f"{matrix.name} has no vectors")
        yield matrix


def float_blocks(matrix: Matrix, rows: int) -> Iterator[Rows]:
    """The first vectors as 32-bit floats, all of which the server would take."""
    for first, block in matrix.blocks(rows):
        with np.errstate(all="ignore"):
            floats = np.ascontiguousarray(block, "<f4")
            is_sound = (np.abs(floats) <= _MAX_COMPONENT).all(axis=1)
        if not is_sound.all():
            raise FarsealError(
                f"{matrix.name} has a value that is not finite, or is beyond 1e17,"
                f" in vector {first + is_sound.argmin()}"
            )
        yield floats


def read_truth(path: Path, queries: int, vectors: int) -> Rows:
    """The ids of each query's ten nearest neighbours, in a base of that many vectors."""
    with _opened(path, "neighbors") as truth:
        name = truth.name
        if truth.dtype.kind == "f" or truth.dtype.itemsize == 1:
            raise FarsealError(
                f"{name} holds {truth.dtype.name}, and a ground truth holds the neighbours' ids"
            )
        if not NEIGHBOURS <= truth.dimension <= _LONGEST_TRUTH_ROW:
            raise FarsealError(
                f"{name} has the dimension {truth.dimension}, and recall needs {NEIGHBOURS} neighbours of"
                f" each query, in rows of at most {_LONGEST_TRUTH_ROW:,}"
            )
        if truth.whole_rows == truth.rows < queries:
            raise FarsealError(f"{name} has {truth.rows:,} rows for {queries:,} queries")
        ids = np.concatenate([block[:, :NEIGHBOURS].copy() for _, block in truth.blocks(queries)])
    if (stray := int(ids.min() if ids.min() < 0 else ids.max())) not in range(vectors):
        raise FarsealError(
            f"{name} is the ground truth of another base or --size: it names vector {stray:,},"
            f" and {vectors:,} are loaded"
        )
    if (repeats := (np.diff(np.sort(ids)) == 0).any(axis=1)).any():
        raise FarsealError(f"{name} is no ground truth: it names a vector twice for query {repeats.argmax()}")
    return ids.astype("<u4")
