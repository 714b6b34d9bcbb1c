"""The bounded memory in which the native loop keeps replies until they are judged."""

import ctypes
import mmap
import struct
from collections.abc import Iterator
from ctypes import c_bool, c_uint64, c_void_p

import numpy as np

from farseal_loadgen.signatures import declare

CAPACITY_BYTES = 256 << 20

_RECORD = struct.Struct("<QII")
_FREE_EVERY_BYTES = 1 << 20


class _Log(ctypes.Structure):
    """loadgen/native/own/reply_log.h has the same layouts, and describes the fields."""

    _fields_ = (
        ("ring", c_void_p),
        *((name, c_uint64) for name in ("capacity", "written", "read", "waits")),
        ("is_open", c_bool),
    )


class ReplyLog:
    def __init__(self, library: ctypes.CDLL) -> None:
        declare(library, "log", {"written": (c_uint64, c_void_p), "free": (None, c_void_p, c_uint64)})
        self._library = library
        self._ring = mmap.mmap(-1, CAPACITY_BYTES, mmap.MAP_PRIVATE)
        self._bytes = np.frombuffer(self._ring, np.uint8)
        self._log = _Log(self._bytes.ctypes.data, CAPACITY_BYTES)
        self.address = ctypes.addressof(self._log)
        self._replies = self._replies_bytes = self._filling_bytes = 0

    @property
    def had_no_room(self) -> bool:
        """Whether the sending thread has had to wait in this run."""
        return bool(self._log.waits)

    @property
    def is_filling(self) -> bool:
        held_bytes: int = self._library.farseal_log_written(self.address) - self._log.read
        return held_bytes > self._filling_bytes or self.had_no_room  # a long reply may not fit well before

    def open(self, replies: int) -> None:
        """Before a run. Touches the pages that so many replies should take, to spare the sender."""
        expected_bytes = replies * (self._replies_bytes // max(1, self._replies) + 1)
        self._bytes[: expected_bytes : mmap.PAGESIZE] = 0
        # A run that should fit is left alone. Any other is judged early, so that there is always room.
        most_bytes = len(self._ring) * 15 // 16
        self._filling_bytes = most_bytes if expected_bytes < most_bytes else len(self._ring) // 4
        self._log.written = self._log.read = self._log.waits = 0
        self._log.is_open = True

    def close(self) -> None:
        """The sender keeps no more replies, and stops waiting for room."""
        self._log.is_open = False

    def take(self) -> Iterator[tuple[int, bytes, bool]]:
        """For each reply so far: its request's id, its bytes, and whether its connection ended within it."""
        ring, capacity, unpack, header_bytes = self._ring, len(self._ring), _RECORD.unpack_from, _RECORD.size
        first = read = self._log.read
        written = self._library.farseal_log_written(self.address)
        while read < written:
            end = min(written, read + _FREE_EVERY_BYTES)
            while read < end:
                place = read % capacity
                request_id, length, is_cut_short = unpack(ring, place)
                if not request_id:
                    read += capacity - place
                    continue
                place += header_bytes
                read += header_bytes + length + -length % header_bytes
                self._replies += 1
                yield request_id, ring[place : place + length], is_cut_short
            self._library.farseal_log_free(self.address, read)
        self._replies_bytes += read - first
