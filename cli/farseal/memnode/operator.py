"""How `farseal drain` reaches a node on the same machine: a Unix socket that is named after its port.

To connect is to ask, and only root and the node's own user may. The node then sends reports, as lines of
JSON, until it has drained. An upgrade drains an old node with a new command, so reports only gain fields.
"""

import contextlib
import fcntl
import json
import os
import select
import socket
import struct
import termios
from collections.abc import Iterator
from typing import Any, NamedTuple

from farseal.errors import FarsealError
from farseal.memnode.daemon import Daemon


def _socket_name(url: str) -> str:
    """In the abstract namespace, so that no file is left behind. The host is resolved as the node does."""
    host, _, port = url.partition("://")[2].rpartition(":")
    try:
        address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0][4][0]
    except OSError as error:
        raise FarsealError(f"cannot resolve {host}: {error.strerror}") from error
    return f"\0farseal-memnode-1 {address} {port}"


class Peer(NamedTuple):
    pid: int  # 0 if it is in a namespace that we cannot see
    user: int
    group: int


def peer_of(connection: socket.socket) -> Peer:
    return Peer(*struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)))


def listen_at(name: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(name)
    listener.listen()
    listener.setblocking(False)
    return listener


def accept_operator(listener: socket.socket, daemon: Daemon, action: str) -> socket.socket | None:
    """The next caller, if there is one and it is root or our own user."""
    try:
        caller, _ = listener.accept()
    except OSError:
        return None
    if (user := peer_of(caller).user) in (0, os.geteuid()):
        return caller
    daemon.log_refusal(f"refused to {action} for user {user}: only root and user {os.geteuid()} may ask")
    caller.close()
    return None


class Desk:
    """The node's end."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._listener = listen_at(_socket_name(daemon.url))
        self._watchers: list[socket.socket] = []

    def fileno(self) -> int:
        return self._listener.fileno()

    def take_request(self) -> Peer | None:
        """Who has asked for a drain, if somebody has who may."""
        if not (caller := accept_operator(self._listener, self._daemon, "drain")):
            return None
        caller.setblocking(False)
        self._watchers.append(caller)
        return peer_of(caller)

    def tell(self, report: dict[str, Any]) -> None:
        """A watcher that has not read the previous report misses this one, which leaves room for the last."""
        for watcher in list(self._watchers):
            try:
                if not report["sessions"] or not any(fcntl.ioctl(watcher, termios.TIOCOUTQ, bytes(4))):
                    watcher.send(json.dumps(report).encode() + b"\n")
            except OSError:  # it has stopped waiting
                self._watchers.remove(watcher)
                watcher.close()

    def close(self) -> None:
        for each in (self._listener, *self._watchers):
            each.close()


def request_drain(url: str) -> Iterator[dict[str, Any]]:
    """Yields the node's progress. It ends when the node has exited, so another can then take its port."""
    with socket.socket(socket.AF_UNIX) as node, contextlib.ExitStack() as stack:
        if node.connect_ex(_socket_name(url)) != 0:
            raise FarsealError(
                f"no memory node on this machine listens at {url}; run this where the node runs,"
                " with its --listen"
            )
        process = None
        with contextlib.suppress(OSError):  # it has exited already, or is in a namespace that we cannot see
            stack.callback(os.close, process := os.pidfd_open(peer_of(node).pid))
        heard = False
        for line in node.makefile():
            heard = True
            yield json.loads(line)
        if not heard:
            raise FarsealError(f"only root and the user who started {url} may drain it")
        if process is not None:
            select.select([process], [], [])
