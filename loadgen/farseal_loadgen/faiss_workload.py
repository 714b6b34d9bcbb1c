"""Searches for FAISS, each checked against the answer of an all-local run."""

import json

import numpy as np
from numpy.typing import NDArray

from farseal_loadgen.protocol import REQUEST, Operation, Words, digest, make_requests
from farseal_loadgen.workloads import Batch

NEIGHBOURS = np.dtype([("ids", "<i8", 10), ("distances", "<f4", 10)])


def entry_bytes(dimension: int) -> int:
    """What one vector and its id take in an inverted list."""
    return 4 * dimension + 8


def make_searches(queries: NDArray[np.float32]) -> NDArray[np.void]:
    """One request for each row."""
    count, dimension = queries.shape
    headers = make_requests(Operation.SEARCH, np.zeros(count, np.uint64))
    headers["count"] = dimension
    requests = np.zeros(count, [*REQUEST.descr, ("query", "<f4", (dimension,))])
    for name in REQUEST.names or ():
        requests[name] = headers[name]
    requests["query"] = queries
    return requests


class FaissWorkload:
    """Uniformly random picks from a fixed set of queries."""

    operations = (Operation.SEARCH,)

    def __init__(self, reference: bytes, dataset: str) -> None:
        """`reference` is what faiss-reference printed."""
        line, _, arrays = reference.partition(b"\n")
        summary = json.loads(line)
        self.items: int = summary["queries"]
        dimension: int = summary["dimension"]
        self.data_bytes: int = summary["vectors"] * entry_bytes(dimension)
        self.conditions: dict[str, object] = {"dataset": dataset, **summary}
        self.queries = np.frombuffer(arrays, "<f4", self.items * dimension).reshape(self.items, dimension)
        self.answers = np.frombuffer(arrays, NEIGHBOURS, offset=self.queries.nbytes)
        self._requests = make_searches(self.queries)
        self._digests = digest(np.frombuffer(self.answers.tobytes(), np.uint64).reshape(self.items, -1))

    def draw(self, count: int, random: np.random.Generator) -> Batch:
        return self.batch(random.integers(self.items, size=count, dtype=np.uint64))

    def batch(self, indices: Words) -> Batch:
        body_bytes = np.full(len(indices), NEIGHBOURS.itemsize, np.uint64)
        return Batch(self._requests[indices], body_bytes, self._digests[indices])
