"""What a run takes from its files of vectors, and the form in which the faiss programs read that."""

from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from farseal.errors import FarsealError
from farseal.vectors.endings import is_hdf5
from farseal.vectors.files import float_blocks, open_hdf5, open_vectors, read_truth
from farseal.vectors.flat_files import BIN_HEADER
from farseal.vectors.matrix import Rows
from farseal_loadgen.faiss_workload import entry_bytes

MOST_QUERIES = 10_000  # as many as BIGANN has

_SYNTHETIC_DIMENSION = 128
_BYTE_FORMATS = {"uint8": "u8bin", "int8": "i8bin"}
_MOST_VECTORS = 2**32 - 1


def whole_index_bytes(path: Path) -> int:
    """What all of a base would take in the index, with any part of it that has been cut off."""
    with open_vectors(path, "train") as matrix:
        return matrix.rows * entry_bytes(matrix.dimension)


@dataclass(frozen=True)
class Base:
    """The vectors that are loaded."""

    path: Path | None  # None means synthetic ones
    vectors: int
    dimension: int
    is_all: bool  # of the file
    format: str  # of stream(), as the programs' --format names it

    @classmethod
    def of(cls, path: Path | None, size_bytes: int, least_size_bytes: int | None = None) -> "Base":
        """`least_size_bytes` is the least that --size takes, if the command has that option."""
        if path is None:
            return cls(
                None, -(-size_bytes // entry_bytes(_SYNTHETIC_DIMENSION)), _SYNTHETIC_DIMENSION, False, ""
            )
        with open_vectors(path, "train") as matrix:
            entry = entry_bytes(matrix.dimension)
            vectors = min(matrix.rows, -(-size_bytes // entry))
            if vectors > matrix.whole_rows:
                whole_bytes = matrix.whole_rows * entry
                can_load_less = least_size_bytes and whole_bytes >= least_size_bytes
                advice = f"; give --size {whole_bytes} or less" if can_load_less else ""
                raise FarsealError(f"{matrix.describe_cut()}, and {vectors:,} are needed{advice}")
            if vectors > _MOST_VECTORS:
                raise FarsealError(f"{matrix.name} has over {_MOST_VECTORS:,} vectors; lower --size")
            stream_format = _BYTE_FORMATS.get(matrix.dtype.name, "fbin")
            return cls(path, vectors, matrix.dimension, vectors == matrix.rows, stream_format)

    def stream(self) -> Generator[bytes, None, None]:
        if self.path is None:
            return
        with open_vectors(self.path, "train") as matrix:
            yield BIN_HEADER.pack(self.vectors, self.dimension)
            if self.format == "fbin":
                yield from (block.tobytes() for block in float_blocks(matrix, self.vectors))
            else:
                yield from (block.tobytes() for _, block in matrix.blocks(self.vectors))


@dataclass(frozen=True)
class Searches:
    """The files of the queries and of their true neighbours. The reference makes what is not given."""

    queries: Path | None
    ground_truth: Path | None

    @classmethod
    def of(cls, base: Base, queries: Path | None, ground_truth: Path | None) -> "Searches":
        """An HDF5 base brings its own queries, and their neighbours if all of it is loaded."""
        if not (base.path and is_hdf5(base.path)) or (queries and queries.resolve() != base.path.resolve()):
            return cls(queries, ground_truth)
        with open_hdf5(base.path) as file:
            if not (queries or ground_truth or file.has_whole("test")):
                return cls(None, None)
            has_truth = base.is_all and file.has_whole("neighbors")
        return cls(base.path, ground_truth or (base.path if has_truth else None))

    def read(self, base: Base) -> list[bytes]:
        """The queries as an .fbin file and then the ids as an .ibin file, so far as there are any."""
        if self.queries is None:
            return []
        with open_vectors(self.queries, "test") as matrix:
            if matrix.dimension != base.dimension:
                raise FarsealError(
                    f"{matrix.name} has the wrong dimension: {matrix.dimension},"
                    f" and the base vectors have {base.dimension}"
                )
            arrays: list[Rows] = [np.concatenate(list(float_blocks(matrix, min(matrix.rows, MOST_QUERIES))))]
        if self.ground_truth:
            arrays.append(read_truth(self.ground_truth, len(arrays[0]), base.vectors))
        return [piece for array in arrays for piece in (BIN_HEADER.pack(*array.shape), array.tobytes())]


def choose_metric(given: str | None, vectors: Path | None, ground_truth: Path | None) -> str:
    """Only the base can set it, since a server is given no other file."""

    def named_by(path: Path | None) -> str | None:
        if not (path and is_hdf5(path)):
            return None
        with open_hdf5(path) as file:
            return file.metric()

    metric = given or named_by(vectors) or "l2"
    for path in (vectors, ground_truth):
        if (named := named_by(path)) not in (None, metric):
            raise FarsealError(f"{path} is for --metric {named}, and not for {metric}")
    return metric
