"""Talks to bench/guest.cc, in whichever guest it runs."""

import contextlib
import re
import socket
import time
from collections.abc import Callable
from typing import NamedTuple

from farseal.errors import FarsealError

PAGE_BYTES = 4096
PAGES_PER_LOCAL_PAGE = 5  # one page in PAGES_PER_LOCAL_PAGE fits in local memory

_ANSWER_SECONDS = 600
_POLL_SECONDS = 0.5
_SETTLE_SECONDS = 0.06  # the guest that was measured last may spin for 50 ms before it sleeps

# Four reads in five should miss. Outside this range, the count is wrong or the memory limit is not enforced.
_MISS_SHARES = (0.7, 0.9)


class Batch(NamedTuple):
    ns: int
    misses: int
    spinning_ns: int  # the part of `ns` in which a kernel with no launcher waited


class Reader:
    """`check_alive` raises FarsealError once the guest has ended. Without `count_misses`, the program's own
    count of major faults is taken."""

    def __init__(
        self,
        stream: socket.socket,
        check_alive: Callable[[], None],
        count_misses: Callable[[], int] | None = None,
    ) -> None:
        stream.settimeout(_POLL_SECONDS)
        self._stream, self._check_alive, self._count_misses = stream, check_alive, count_misses
        self._unread = b""

    def read(self, reads: int) -> Batch:
        before = self._count_misses() if self._count_misses else 0
        with contextlib.suppress(ConnectionError):  # await_line() will report why the guest ended
            self._stream.sendall(b"%d\n" % reads)
        ns, faults, spinning_ns = map(int, self.await_line(rb"^\d+ \d+ \d+\r?$").split())
        return Batch(ns, self._count_misses() - before if self._count_misses else faults, spinning_ns)

    def read_mostly_missing(self, reads: int) -> Batch:
        time.sleep(_SETTLE_SECONDS)
        batch = self.read(reads)
        if not _MISS_SHARES[0] <= batch.misses / reads <= _MISS_SHARES[1]:
            raise FarsealError(
                f"a guest counted {batch.misses:,} misses in {reads:,} reads, with a fifth local"
            )
        return batch

    def await_line(self, pattern: bytes) -> bytes:
        """Passes over other lines, since a console has its echo and the kernel's messages too."""
        deadline = time.monotonic() + _ANSWER_SECONDS
        passed = b""
        while True:
            while b"\n" in self._unread:
                line, _, self._unread = self._unread.partition(b"\n")
                if re.search(pattern, line):
                    return line
                passed += b"\n" + line.rstrip()
            try:
                self._check_alive()
            except FarsealError as error:
                raise FarsealError(f"{error}{passed[-1000:].decode(errors='replace')}") from error
            if time.monotonic() > deadline:
                raise FarsealError(f"a guest has not answered in {_ANSWER_SECONDS} s")
            with contextlib.suppress(TimeoutError, ConnectionError):
                self._unread += self._stream.recv(4096)
