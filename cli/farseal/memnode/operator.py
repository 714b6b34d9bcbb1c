"""How `farseal drain` reaches a node on the same machine: a Unix socket that is named after its port.

The node sends its status, as a line of JSON, until it has drained. Only root and its own user may ask.
"""

import contextlib
import json
import os
import socket
import struct
from collections.abc import Iterator
from typing import Any

from farseal.errors import FarsealError


def _socket_name(url: str) -> str:
    """In the abstract namespace, so that no file is left behind. The host is resolved as the node does."""
    host, _, port = url.partition("://")[2].rpartition(":")
    try:
        address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0][4][0]
    except OSError as error:
        raise FarsealError(f"cannot resolve {host}: {error.strerror}") from error
    return f"\0farseal-memnode-1 {address} {port}"


class Desk:
    """The node's end."""

    def __init__(self, url: str) -> None:
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(_socket_name(url))
        self._listener.listen()
        self._listener.setblocking(False)
        self._watchers: list[socket.socket] = []

    def fileno(self) -> int:
        return self._listener.fileno()

    def take_request(self) -> bool:
        """True if somebody who may has asked for a drain."""
        try:
            caller, _ = self._listener.accept()
        except OSError:
            return False
        _pid, user, _group = struct.unpack(
            "iII", caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        )
        if user not in (0, os.geteuid()):
            caller.close()
            return False
        caller.setblocking(False)
        self._watchers.append(caller)
        return True

    def tell(self, status: dict[str, Any]) -> None:
        brief = {"sessions": status["sessions"], "held_bytes": status["size_bytes"] - status["free_bytes"]}
        for watcher in self._watchers:
            with contextlib.suppress(OSError):  # it may have stopped waiting
                watcher.send(json.dumps(brief).encode() + b"\n")

    def close(self) -> None:
        for each in (self._listener, *self._watchers):
            each.close()


def request_drain(url: str) -> Iterator[dict[str, int]]:
    """Yields the node's progress, which ends when the node does."""
    with socket.socket(socket.AF_UNIX) as node:
        if node.connect_ex(_socket_name(url)) != 0:
            raise FarsealError(
                f"no memory node on this machine listens at {url}; run this where the node runs,"
                " with its --listen"
            )
        heard = False
        for line in node.makefile():
            heard = True
            yield json.loads(line)
        if not heard:
            raise FarsealError(f"only root and the user who started {url} may drain it")
