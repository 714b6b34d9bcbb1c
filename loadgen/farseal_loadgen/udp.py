"""A server across a UDP socket, as a target for the native loop."""

import ctypes
import os
import socket
import struct
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from ctypes import c_char_p, c_int, c_uint32, c_uint64, c_void_p
from pathlib import Path

from farseal_loadgen.address import socket_drops
from farseal_loadgen.errors import LoadError
from farseal_loadgen.timestamps import Stamper
from farseal_loadgen.whole_file import replacing

# Nanosecond times, version 2.4, and records that start at the IP header.
_PCAP_HEADER = struct.pack("<IHHiIII", 0xA1B23C4D, 2, 4, 0, 0, 65535, 101)


class _Settings(ctypes.Structure):
    """loadgen/native/udp_port.h has the same layout."""

    _fields_ = (("socket", c_int), ("capture_file", c_int), ("stamper", c_uint32), ("stamp_every", c_uint32))


_SIGNATURES = {
    "start": (c_void_p, ctypes.POINTER(_Settings), c_void_p),
    "failure": (c_char_p, c_void_p),
    "stop": (c_uint64, c_void_p),
    "destroy": (None, c_void_p),
}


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


class UdpTarget:
    """The public attributes but `refusals` say how the next run is stamped and captured."""

    def __init__(self, library: ctypes.CDLL, connected: socket.socket, stamper: Stamper) -> None:
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(library, f"farseal_udp_{name}")
            function.restype, function.argtypes = result, arguments
        self.stamper = stamper
        self.stamp_every = 1
        self.capture_file: int | None = None
        self.refusals = 0  # how often the network has said that nothing is at the address
        self._library = library
        self._socket = connected
        self._runner: int | None = None

    def _start(self, client: int) -> int | None:
        capture_file = -1 if self.capture_file is None else self.capture_file
        settings = _Settings(self._socket.fileno(), capture_file, self.stamper, self.stamp_every)
        runner: int | None = self._library.farseal_udp_start(settings, client)
        return runner

    @contextmanager
    def attach(self, client: int) -> Iterator[None]:
        self._runner = self._start(client)
        if not self._runner:
            raise LoadError(self._library.farseal_udp_failure(None).decode())
        try:
            yield
            self.refusals += self._library.farseal_udp_stop(self._runner)
            self.check_alive()
        finally:
            self._library.farseal_udp_destroy(self._runner)
            self._runner = None

    def check_alive(self) -> None:
        if self._runner and (failure := self._library.farseal_udp_failure(self._runner)):
            raise LoadError(failure.decode())

    def dropped_replies(self) -> int:
        return socket_drops(self._socket)

    def counters(self) -> Mapping[str, int]:
        return {}
