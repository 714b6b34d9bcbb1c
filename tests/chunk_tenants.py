"""A tenant of a node's chunks that can misbehave, written from docs/protocol.md."""

import contextlib
import struct
from typing import NamedTuple

import node_protocol as wire

OPEN, OPENED, ALLOCATE, CHUNK, FREE, BIND, OFFER, CLAIM, SURVEY, LISTING = range(12, 22)
ALLOCATING, FREEING = 32, 33
NOTHING, WHOLE, READ_ONLY = range(3)
QUOTA, SPACE, LATER, CONTENDED = 1, 2, 3, 5
PASSWORD = b"sixteen bytes..."


class Chunk(NamedTuple):
    address: int
    handle: int
    key: int
    shortage: int
    read_only: int

    def key_on(self, channel):
        return self.key + (channel << 8)


def secret_of(name):
    return name.encode().ljust(16, b".")


class ChunkTenant(wire.Session):
    def __init__(self, port, name, chunk_bytes=16384, channels=3, session=0):
        super().__init__(port, name, secret_of(name), channels=34, session=session)
        self.name = name
        self._lines = {}
        assert self.exchange(OPEN, struct.pack("<QQ", chunk_bytes, channels), OPENED) != bytes(8)

    def __exit__(self, *_):
        with contextlib.suppress(OSError):
            self.leave()
        self.crash()

    def crash(self):
        for connection in (self, *self._lines.values()):
            connection.socket.close()

    def line(self, number):
        if number not in self._lines:
            self._lines[number] = self.channel(self.ticket(number))
        return self._lines[number]

    def attempt(self, number, operation, key, address, length, data=b""):
        """An error must end the connection, and the next attempt makes another."""
        outcome = self.line(number).request(operation, key, address, length, data)
        if outcome != wire.DONE:
            with self._lines.pop(number) as ended:
                assert ended.until_closed() == b""
        return outcome

    def read(self, chunk, length=8, channel=0, offset=0):
        """None if it is refused."""
        outcome = self.attempt(channel, wire.READ, chunk.key_on(channel), chunk.address + offset, length)
        return self.line(channel).receive(length) if outcome == wire.DONE else None

    def write(self, chunk, data, channel=0, offset=0):
        place = (chunk.key_on(channel), chunk.address + offset)
        return self.attempt(channel, wire.WRITE, *place, len(data), data) == wire.DONE

    def _ask_cpu(self, kind, body):
        return Chunk(*struct.unpack("<QIIII", self.exchange(kind, body, CHUNK)))

    def allocate(self, by_chain=True):
        if not by_chain:
            return self._ask_cpu(ALLOCATE, bytes(8))
        assert self.attempt(ALLOCATING, wire.SEND, 0, 0, 4, bytes(4)) == wire.DONE
        return Chunk(*struct.unpack("<QIIII", self.line(ALLOCATING).receive(24)))

    def free(self, handle, by_chain=True):
        if by_chain:
            return self.attempt(FREEING, wire.SEND, 0, 0, 4, struct.pack("<I", handle)) == wire.DONE
        return self._ask_cpu(FREE, struct.pack("<II", handle, 0)).handle != 0

    def offer(self, chunk, gift, tenant):
        body = struct.pack("<16sII64s", PASSWORD, chunk.handle, gift, tenant.encode())
        return self._ask_cpu(OFFER, body).handle != 0

    def claim(self, owner, chunk, password=PASSWORD):
        return self._ask_cpu(CLAIM, struct.pack("<16sQII", password, owner.id, chunk.handle, 0))

    def survey(self):
        handles, start = set(), 0
        while True:
            start, *listed = struct.unpack("<Q24I", self.exchange(SURVEY, struct.pack("<Q", start), LISTING))
            handles.update(listed)
            if start == 0:
                return handles - {0}
