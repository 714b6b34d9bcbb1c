"""A server across UDP sockets, as a target for the native loop."""

import ctypes
import os
import socket
import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import c_int, c_uint32, c_void_p
from pathlib import Path

from farseal_loadgen.address import socket_drops
from farseal_loadgen.errors import LoadError
from farseal_loadgen.runners import NetworkTarget
from farseal_loadgen.signatures import declare
from farseal_loadgen.timestamps import Stamper
from farseal_loadgen.whole_file import replacing

# Nanosecond times, version 2.4, and records that start at the IP header.
_PCAP_HEADER = struct.pack("<IHHiIII", 0xA1B23C4D, 2, 4, 0, 0, 65535, 101)


class _Settings(ctypes.Structure):
    """loadgen/native/udp_port.h has the same layout."""

    _fields_ = (("socket", c_int), ("capture_file", c_int), ("stamper", c_uint32))


@contextmanager
def new_capture(path: Path) -> Iterator[int]:
    """The descriptor of a pcap file with no packets yet. It will hold the server's data, so it is private."""
    with ExitStack() as stack:
        try:
            with replacing(path, private=True) as file:
                file.write(_PCAP_HEADER)
                descriptor = os.dup(file.fileno())
                stack.callback(os.close, descriptor)
        except OSError as error:
            raise LoadError(f"cannot write {path}: {error.strerror}") from error
        yield descriptor


class UdpTarget(NetworkTarget):
    """Each loop that is attached gets the next of the connected sockets.

    `stamper` and `capture_file` say how the next run is stamped and captured.
    """

    def __init__(self, library: ctypes.CDLL, connected: Sequence[socket.socket], stamper: Stamper) -> None:
        super().__init__(library, len(connected))
        declare(library, "udp", {"start": (c_void_p, ctypes.POINTER(_Settings), c_void_p)})
        self.stamper = stamper
        self.capture_file: int | None = None
        self._sockets = connected

    def _start(self, client: int) -> int | None:
        capture_file = -1 if self.capture_file is None else self.capture_file
        settings = _Settings(self._sockets[len(self._runners)].fileno(), capture_file, self.stamper)
        runner: int | None = self._library.farseal_udp_start(settings, client)
        return runner

    def dropped_replies(self) -> int:
        return sum(map(socket_drops, self._sockets))
