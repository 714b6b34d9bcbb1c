"""Checks FAISS's files without reading the base, which can take an hour."""

from farseal.errors import FarsealError
from farseal.measuring.faiss_options import FaissOptions
from farseal.vectors.data_set import Base, Searches, choose_metric, whole_index_bytes


def index_bytes(faiss: FaissOptions) -> int | None:
    """What the whole base takes in the index. None if there is none, or if it has a problem."""
    try:
        return whole_index_bytes(faiss.vectors) if faiss.vectors else None
    except FarsealError:
        return None


def problems(faiss: FaissOptions, data_bytes: int) -> list[str]:
    """`data_bytes` is how much of the base is loaded."""
    try:
        base = Base.of(faiss.vectors, data_bytes)
        if faiss.vectors and whole_index_bytes(faiss.vectors) < data_bytes:
            return [f"{faiss.vectors} has only {base.vectors:,} vectors, which is fewer than this run loads"]
        choose_metric(faiss.metric, faiss.vectors, faiss.ground_truth)
        Searches.of(base, faiss.queries, faiss.ground_truth).read(base)
    except FarsealError as error:
        return [str(error)]
    return []
