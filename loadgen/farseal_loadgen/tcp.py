"""The load generator for a server across TCP connections."""

import ctypes
import resource
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass

from farseal_loadgen.accounting import Fields, Link
from farseal_loadgen.address import Address
from farseal_loadgen.errors import LoadError
from farseal_loadgen.generator import SILENCE_NS, LoadGenerator, PointOptions
from farseal_loadgen.runners import NetworkTarget, Watched
from farseal_loadgen.schedule import NS_PER_SECOND
from farseal_loadgen.signatures import declare
from farseal_loadgen.workloads import Workload

_DRAIN_STEP_MS = 200
_HANG_UP_MS = 5000
_OTHER_DESCRIPTORS = 256
_SIGNATURES = {
    "create": (c_void_p, c_int, c_size_t, c_void_p),
    "start": (c_void_p, c_void_p, c_void_p),
    "drain": (c_int64, c_void_p, c_int),
    "hang_up": (c_bool, c_void_p, c_int),
    "destroy": (None, c_void_p),
}


@dataclass(frozen=True)
class TcpServer:
    address: Address
    protocol: int  # the address of a native StreamProtocol
    connections: int
    threads: int = 1
    watched: Watched | None = None
    error: Callable[[str], LoadError] = LoadError  # makes the error for a failed connection or protocol


class TcpTarget(NetworkTarget):
    def __init__(self, library: ctypes.CDLL, server: TcpServer) -> None:
        super().__init__(library, min(server.threads, server.connections), server.watched)
        declare(library, "tcp", _SIGNATURES)
        self.server = server
        self._clients: list[int] = []

    @contextmanager
    def connected(self, first: socket.socket) -> Iterator[None]:
        """Opens the connections, to the peer of that socket."""
        allow_descriptors(self.server.connections + _OTHER_DESCRIPTORS)
        with ExitStack() as stack:
            for lane in range(self.threads):
                share = len(range(lane, self.server.connections, self.threads))
                if not (
                    client := self._library.farseal_tcp_create(first.fileno(), share, self.server.protocol)
                ):
                    raise self._last_error()
                stack.callback(self._library.farseal_tcp_destroy, client)
                self._clients.append(client)
            yield

    def drain(self) -> None:
        """Waits for every reply that is still due."""
        for client in self._clients:
            fewest, heard_at = None, time.monotonic_ns()
            while still_open := self._library.farseal_tcp_drain(client, _DRAIN_STEP_MS):
                if still_open < 0:
                    raise self._last_error()
                self.check_alive()
                if still_open != fewest:
                    fewest, heard_at = still_open, time.monotonic_ns()
                elif time.monotonic_ns() - heard_at > SILENCE_NS:
                    raise self._error(b"it answered nothing for %d s" % (SILENCE_NS // NS_PER_SECOND))

    def hang_up(self) -> bool:
        """Whether the server has closed its ends too, and so will act on no more of our requests."""
        return all([self._library.farseal_tcp_hang_up(client, _HANG_UP_MS) for client in self._clients])  # noqa: C419

    def _start(self, client: int) -> int | None:
        runner: int | None = self._library.farseal_tcp_start(self._clients[len(self._runners)], client)
        return runner

    def _error(self, failure: bytes) -> LoadError:
        return self.server.error(f"the server at {self.server.address}: {super()._error(failure)}")


class TcpGenerator(LoadGenerator):
    _link = Link.STREAM

    def __init__(
        self, library: ctypes.CDLL, target: TcpTarget, workload: Workload, seed: int, options: PointOptions
    ) -> None:
        super().__init__(library, target, workload, seed, options, target.threads)
        self._tcp = target

    def measure(self, rate_rps: float, duration_ns: int) -> Fields:
        point = super().measure(rate_rps, duration_ns)
        return point | {"connections": self._tcp.server.connections, "timestamp_source": "socket"}

    def clear_backlog(self) -> None:
        self._tcp.drain()


def allow_descriptors(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(count, hard), hard))
