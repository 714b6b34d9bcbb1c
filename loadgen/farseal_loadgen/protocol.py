"""The client's copy of apps/protocol.h."""

import struct
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint64]

REQUEST_MAGIC = int.from_bytes(b"FSRQ", "little")
REPLY_MAGIC = int.from_bytes(b"FSRP", "little")
VERSION = 1

KEY_BYTES = 50
DEFAULT_VALUE_BYTES = 1024
MOST_BODY_BYTES = 2016
WORD_BYTES = 8

HEADER = struct.Struct("<IBBHQ")
REQUEST = np.dtype(
    [
        ("magic", "<u4"),
        ("version", "u1"),
        ("operation", "u1"),
        ("status", "<u2"),
        ("id", "<u8"),
        ("index", "<u8"),
        ("count", "<u8"),
    ]
)


class Operation(IntEnum):
    READ = 1
    GET = 2
    SCAN = 3
    SEARCH = 4
    SET = 5
    INSERT = 6
    RMW = 7  # read, modify and write
    LIST = 8  # a scan that names its records
    DESCRIBE = 9
    ECHO = 128  # for echo servers; no application takes it


class Status(IntEnum):
    OK = 0
    BAD_MAGIC = 1
    BAD_VERSION = 2
    BAD_LENGTH = 3
    BAD_OPERATION = 4
    BAD_INDEX = 5
    BAD_COUNT = 6
    FAILED = 7
    BAD_VECTOR = 8


class Description(NamedTuple):
    """The body of DESCRIBE's reply, a word for each field."""

    seed: int
    value_bytes: int
    loaded_records: int
    records: int  # with the inserted ones, up to the first that is missing
    is_writable: int
    writes: int
    flushed_bytes: int
    compacted_bytes: int
    stalled_writes: int


DESCRIPTION = struct.Struct(f"<{len(Description._fields)}Q")


def make_requests(operation: Operation, indices: Words) -> NDArray[np.void]:
    """Requests for one item each. The native loop fills in their ids."""
    requests = np.zeros(len(indices), REQUEST)
    requests["magic"] = REQUEST_MAGIC
    requests["version"] = VERSION
    requests["operation"] = operation
    requests["index"] = indices
    requests["count"] = 1
    return requests


def digest(rows: Words) -> Words:
    """The digest of each row of words. Zeros at the end of a row leave it unchanged."""
    weights = np.arange(1, 2 * rows.shape[1], 2, dtype=np.uint64)
    folded = rows >> np.uint64(32)
    folded ^= rows
    folded *= weights
    return np.asarray(folded.sum(axis=1, dtype=np.uint64))
