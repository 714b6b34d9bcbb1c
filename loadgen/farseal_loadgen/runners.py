"""Native threads that run the load loop over a network."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from ctypes import c_char_p, c_uint64, c_void_p
from typing import Protocol

from farseal_loadgen.errors import LoadError
from farseal_loadgen.signatures import declare

_SIGNATURES = {"failure": (c_char_p, c_void_p), "stop": (c_uint64, c_void_p), "destroy": (None, c_void_p)}


class Watched(Protocol):
    """A server that we have started."""

    def check_alive(self) -> None: ...
    def counters(self) -> Mapping[str, int]: ...


class NetworkTarget(ABC):
    """Each loop that is attached gets a thread."""

    def __init__(self, library: ctypes.CDLL, threads: int, watched: Watched | None = None) -> None:
        declare(library, "udp", _SIGNATURES)
        self.threads = threads
        self.refusals = 0  # how often the network has said that nothing is at the address
        self._library = library
        self._watched = watched
        self._runners: list[int] = []

    @abstractmethod
    def _start(self, client: int) -> int | None:
        """The runner of lane len(self._runners), or None if it could not start."""

    def _error(self, failure: bytes) -> LoadError:
        return LoadError(failure.decode(errors="replace"))

    def _last_error(self) -> LoadError:
        return self._error(self._library.farseal_udp_failure(None))

    @contextmanager
    def attach(self, client: int) -> Iterator[None]:
        runner = self._start(client)
        if not runner:
            raise self._last_error()
        self._runners.append(runner)
        try:
            yield
            self.refusals += self._library.farseal_udp_stop(runner)
            self.check_alive()
        finally:
            self._runners.remove(runner)
            self._library.farseal_udp_destroy(runner)

    def check_alive(self) -> None:
        if self._watched:
            self._watched.check_alive()
        for runner in self._runners:
            if failure := self._library.farseal_udp_failure(runner):
                raise self._error(failure)

    def counters(self) -> Mapping[str, int]:
        return self._watched.counters() if self._watched else {}
