"""The rocksdb application's protocol in Python, with one of several faults in its store."""

import bisect
import struct

import numpy as np

from farseal_loadgen.protocol import (
    DESCRIPTION,
    HEADER,
    MOST_BODY_BYTES,
    REPLY_MAGIC,
    Operation,
    Status,
    digest,
)
from farseal_loadgen.workloads import RocksDbWorkload


def _digest(data):
    return int(digest(np.frombuffer(data + bytes(-len(data) % 8), np.uint64)[np.newaxis])[0])


class FaultyRecords:
    """With no fault it is a right server. Each fault but "lost" touches only every third record."""

    def __init__(self, size_bytes, value_bytes, seed, fault=None):
        model = RocksDbWorkload(size_bytes, seed, value_bytes=value_bytes)
        rows = model.values(np.arange(model.items, dtype=np.uint64))
        self._values = {index: row.tobytes()[:value_bytes] for index, row in enumerate(rows)}
        self._earlier = dict(self._values)
        self._description = DESCRIPTION.pack(seed, value_bytes, model.items, model.items, 1, 0, 0, 0, 0)
        self._fault = fault

    def __call__(self, datagram):
        _, version, operation, _, number = HEADER.unpack_from(datagram)
        index, count = struct.unpack_from("<QQ", datagram, HEADER.size)
        body = b""
        if operation == Operation.DESCRIBE:
            body = self._description
        elif operation == Operation.LIST:
            body = self._list(index, count)
        elif operation in (Operation.GET, Operation.RMW):
            body = self._read(index)
            if body and len(body) > MOST_BODY_BYTES:
                body = body[:8] + struct.pack("<Q", _digest(body))
        if value := datagram[32:]:
            self._write(index, value)
        status = Status.BAD_INDEX if body is None else Status.OK
        return [HEADER.pack(REPLY_MAGIC, version, operation, status, number) + (body or b"")]

    def _has(self, fault, index):
        return self._fault == fault and index % 3 == 0

    def _read(self, index):
        if self._has("missing", index):
            return None
        if self._has("swapped", index):
            return self._values.get(index + 1, self._values[0])
        if self._has("flipped", index) and (value := self._values.get(index)):
            return value[:-1] + bytes([value[-1] ^ 1])
        return (self._earlier if self._has("stale", index) else self._values).get(index)

    def _write(self, index, value):
        if self._fault != "lost":
            self._earlier[index] = self._values.get(index, value)
            self._values[index] = value

    def _list(self, first, count):
        indices = sorted(index for index in self._values if not self._has("missing", index))
        start = bisect.bisect_left(indices, first)
        records = [(index, self._read(index)) for index in indices[start : start + count]]
        digests = b"".join(struct.pack("<Q", _digest(value)) for _, value in records)
        listed = b"".join(struct.pack("<Q", index) + value[:8] for index, value in records)
        return struct.pack("<QQ", len(records), _digest(digests) if records else 0) + listed
