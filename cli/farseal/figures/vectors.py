"""Checks FAISS's files by their first fields and their lengths, since reading a base can take an hour."""

from pathlib import Path

import numpy as np

from farseal.errors import FarsealError
from farseal.measuring.faiss_options import FaissOptions, VectorShape, shape_of

_NEIGHBOURS = 10
_MOST_QUERIES = 10_000  # the rest of a file is not used
_LONGEST_TRUTH_ROW = 1 << 20


def index_bytes(faiss: FaissOptions) -> int | None:
    """What the whole base takes in the index. None if there is none, or if it has a problem."""
    try:
        return shape_of(faiss.vectors).index_bytes if faiss.vectors else None
    except FarsealError:
        return None


def problems(faiss: FaissOptions, data_bytes: int) -> list[str]:
    """`data_bytes` is how much of the base is loaded."""
    found = []

    def shape(path: Path | None, *most_dimension: int) -> VectorShape | None:
        try:
            result = shape_of(path, *most_dimension) if path else None
        except FarsealError as error:
            found.append(str(error))
            return None
        if result and not result.is_whole:
            found.append(f"{path} is truncated: it ends inside vector {result.vectors:,}")
            return None
        return result

    base, queries = shape(faiss.vectors), shape(faiss.queries)
    truth = shape(faiss.ground_truth, _LONGEST_TRUTH_ROW)
    if base and base.index_bytes < data_bytes:
        found.append(f"{faiss.vectors} has only {base.vectors:,} vectors, which is fewer than this run loads")
    if base and queries and base.dimension != queries.dimension:
        found.append(f"{faiss.queries} has the dimension {queries.dimension}, and the base {base.dimension}")
    if base and queries and truth and faiss.ground_truth:
        loaded = min(base.vectors, -(-data_bytes // base.entry_bytes))
        rows = min(queries.vectors, _MOST_QUERIES)
        if problem := _truth_problem(faiss.ground_truth, truth, rows, loaded):
            found.append(f"{faiss.ground_truth} {problem}")
    return found


def _truth_problem(path: Path, truth: VectorShape, queries: int, loaded: int) -> str | None:
    if path.suffix != ".ivecs":
        return "is not named .ivecs"
    if truth.dimension < _NEIGHBOURS:
        return f"has the dimension {truth.dimension}, and recall needs {_NEIGHBOURS} neighbours of each query"
    if truth.vectors < queries:
        return f"has {truth.vectors:,} rows for {queries:,} queries"
    ids = np.memmap(path, "<u4", "r", shape=(queries, 1 + truth.dimension))[:, 1 : 1 + _NEIGHBOURS]
    if (highest := int(ids.max())) >= loaded:
        return f"is the ground truth of another base: it names vector {highest:,}, and {loaded:,} are loaded"
    return None
