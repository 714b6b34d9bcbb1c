"""The three ways to a user's server: the packet queue, UDP and TCP."""

import ctypes
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_char_p, c_double, c_int, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass, field

from farseal_loadgen.accounting import Fields, Link
from farseal_loadgen.address import Address
from farseal_loadgen.errors import LoadError, UnfitError
from farseal_loadgen.loop import Target
from farseal_loadgen.own.file import WorkloadFile
from farseal_loadgen.own.reply_log import ReplyLog
from farseal_loadgen.runners import NetworkTarget, Watched
from farseal_loadgen.schedule import NS_PER_SECOND
from farseal_loadgen.signatures import declare
from farseal_loadgen.tcp import TcpServer, TcpTarget, allow_descriptors

MOST_SOCKETS = 16384
HOLD_SECONDS = 10

_OTHER_DESCRIPTORS = 1024
_PIPELINE_DEPTH = 1024
_SOCKETS = {
    "create": (c_void_p, c_int, c_void_p, c_void_p),
    "start": (c_void_p, c_void_p, c_void_p),
    "held_share": (c_double, c_void_p),
    "destroy": (None, c_void_p),
}
_FRAMED = {
    "create": (c_void_p, c_void_p, c_size_t, c_char_p, c_size_t, c_char_p),
    "unfinished": (c_char_p, c_void_p),
    "destroy": (None, c_void_p),
}


@dataclass(frozen=True)
class Way:
    server: str  # for messages
    link: Link
    target: Target
    log: ReplyLog
    translator: int | None = None
    fields: Fields = field(default_factory=dict)  # of each point
    prepare: Callable[[], None] = lambda: None  # waits until earlier runs are out of the next one's way
    unfinished: Callable[[], str] = lambda: ""  # what has come, if anything, that is not yet a whole reply


@contextmanager
def on_queue(library: ctypes.CDLL, node: Target, program: str) -> Iterator[Way]:
    declare(library, "tags", {"create": (c_void_p, c_void_p), "destroy": (None, c_void_p)})
    log = ReplyLog(library)
    translator = library.farseal_tags_create(log.address)
    try:
        yield Way(program, Link.QUEUE, node, log, translator)
    finally:
        library.farseal_tags_destroy(translator)


@contextmanager
def over_udp(library: ctypes.CDLL, address: Address, watched: Watched | None) -> Iterator[Way]:
    declare(library, "sockets", _SOCKETS)
    allow_descriptors(MOST_SOCKETS + _OTHER_DESCRIPTORS)
    log = ReplyLog(library)
    target = _SocketPool(library, address, watched)
    with address.connect() as first, target.opened(first, log):
        fields = {"timestamp_source": "socket"}
        yield Way(
            f"the server at {address}", Link.DATAGRAMS, target, log, None, fields, target.wait_for_sockets
        )


@contextmanager
def over_tcp(
    library: ctypes.CDLL, address: Address, watched: Watched | None, file: WorkloadFile, connections: int
) -> Iterator[Way]:
    declare(library, "framed", _FRAMED)
    log = ReplyLog(library)
    hello_rule = None if file.hello is None else file.end_rule(file.hello)
    depth = _PIPELINE_DEPTH if file.pipeline else 1
    protocol = library.farseal_framed_create(
        log.address, depth, file.hello, len(file.hello or b""), hello_rule
    )
    try:
        target = TcpTarget(library, TcpServer(address, protocol, connections, 1, watched, UnfitError))
        with address.connect() as first, target.connected(first):
            first.close()  # a server that takes one client at a time would wait on it
            yield Way(
                f"the server at {address}",
                Link.STREAM,
                target,
                log,
                fields={"timestamp_source": "socket", "connections": connections},
                prepare=target.drain,
                unfinished=lambda: library.farseal_framed_unfinished(protocol).decode(),
            )
    finally:
        library.farseal_framed_destroy(protocol)


class _SocketPool(NetworkTarget):
    """Wraps loadgen/native/own/socket_pool.h."""

    def __init__(self, library: ctypes.CDLL, address: Address, watched: Watched | None) -> None:
        super().__init__(library, 1, watched)
        self._address = address

    @contextmanager
    def opened(self, first: socket.socket, log: ReplyLog) -> Iterator[None]:
        settings = (c_uint64 * 2)(MOST_SOCKETS, int(HOLD_SECONDS * NS_PER_SECOND))
        self._pool = self._library.farseal_sockets_create(first.fileno(), settings, log.address)
        if not self._pool:
            raise self._last_error()
        try:
            yield
        finally:
            self._library.farseal_sockets_destroy(self._pool)

    def wait_for_sockets(self) -> None:
        """After an overload, lost requests may hold so many that the next run would be sent late."""
        deadline = time.monotonic() + HOLD_SECONDS
        while (held := self._library.farseal_sockets_held_share(self._pool)) > 0.5:
            if time.monotonic() > deadline:
                return
            self.check_alive()
            time.sleep(0.1)
        if held < 0:
            raise self._last_error()

    def _start(self, client: int) -> int | None:
        runner: int | None = self._library.farseal_sockets_start(self._pool, client)
        return runner

    def _error(self, failure: bytes) -> LoadError:
        return UnfitError(f"the server at {self._address}: {super()._error(failure)}")
