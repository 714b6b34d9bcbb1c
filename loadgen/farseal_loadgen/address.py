"""Servers' addresses, and sockets for them."""

import socket
import struct
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from farseal_loadgen.errors import LoadError

_BUFFER_BYTES = 16 << 20  # the kernel grants at most net.core.rmem_max and wmem_max
_CONNECT_SECONDS = 4
_SO_MEMINFO = 55
_DROPS_IN_MEMINFO = struct.Struct("32xI")


def socket_drops(opened: socket.socket) -> int:
    """Datagrams that the kernel has dropped because they were not read in time."""
    return int(
        _DROPS_IN_MEMINFO.unpack(opened.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _DROPS_IN_MEMINFO.size))[0]
    )


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    scheme: str = "udp"  # bind() and connect() are for udp and tcp

    @staticmethod
    def parse(url: str, schemes: tuple[str, ...] = ("udp",)) -> "Address":
        try:
            parts = urlsplit(url)
            extras = parts.path.strip("/") or parts.query or parts.fragment or parts.username
            if parts.scheme in schemes and parts.hostname and parts.port is not None and not extras:
                return Address(parts.hostname, parts.port, parts.scheme)
        except ValueError:
            pass
        raise LoadError(
            f"{url!r} is not an address such as {schemes[0]}://127.0.0.1:7000 or {schemes[-1]}://[::1]:7000"
        )

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"

    def bind(self) -> socket.socket:
        return self._open("listen on", socket.socket.bind)

    def connect(self) -> socket.socket:
        return self._open("reach", socket.socket.connect)

    def by_number(self, connected: socket.socket) -> "Address":
        """The host that the socket has reached. A name may give another each time that it is looked up."""
        return replace(self, host=socket.getnameinfo(connected.getpeername(), socket.NI_NUMERICHOST)[0])

    def _open(self, purpose: str, attach: Callable[[socket.socket, Any], None]) -> socket.socket:
        kind = socket.SOCK_STREAM if self.scheme == "tcp" else socket.SOCK_DGRAM
        try:
            # A name with both kinds of address means its IPv4 one, so that a server and a client agree.
            found = socket.getaddrinfo(self.host, self.port, type=kind)
            *earlier, last = sorted(found, key=lambda entry: entry[0] != socket.AF_INET)
            for family, _, _, _, address in earlier:
                with suppress(ConnectionRefusedError):  # a TCP server on `localhost` may have only ::1
                    return _attached(family, kind, attach, address)
            return _attached(last[0], kind, attach, last[4])
        except (OSError, UnicodeError) as error:
            raise LoadError(
                f"cannot {purpose} {self}: {getattr(error, 'strerror', None) or error}"
            ) from error


def _attached(
    family: int, kind: int, attach: Callable[[socket.socket, Any], None], address: Any
) -> socket.socket:
    with ExitStack() as closing:
        opened = closing.enter_context(socket.socket(family, kind))
        if kind == socket.SOCK_STREAM:
            opened.settimeout(_CONNECT_SECONDS)
        else:
            for buffer in (socket.SO_RCVBUF, socket.SO_SNDBUF):
                opened.setsockopt(socket.SOL_SOCKET, buffer, _BUFFER_BYTES)
        attach(opened, address)
        closing.pop_all()
    return opened
