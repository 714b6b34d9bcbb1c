"""Talks to bench/guest.cc, in whichever guest it runs."""

import contextlib
import socket
import time
from collections.abc import Callable
from typing import NamedTuple

from farseal.errors import FarsealError

PAGE_BYTES = 4096
PAGES_PER_LOCAL_PAGE = 5  # one page in PAGES_PER_LOCAL_PAGE fits in local memory

_ANSWER_SECONDS = 600
_POLL_SECONDS = 0.5


class Batch(NamedTuple):
    ns: int
    misses: int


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

    def read(self, reads: int) -> Batch:
        before = self._count_misses() if self._count_misses else 0
        with contextlib.suppress(ConnectionError):  # _answer() will report why the guest ended
            self._stream.sendall(b"%d\n" % reads)
        ns, faults = map(int, self._answer().split())
        return Batch(ns, self._count_misses() - before if self._count_misses else faults)

    def _answer(self) -> bytes:
        line = b""
        deadline = time.monotonic() + _ANSWER_SECONDS
        while not line.endswith(b"\n"):
            self._check_alive()
            if time.monotonic() > deadline:
                raise FarsealError(f"a guest has not answered in {_ANSWER_SECONDS} s")
            with contextlib.suppress(TimeoutError, ConnectionError):
                line += self._stream.recv(64)
        return line
