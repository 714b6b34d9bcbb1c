"""Chooses who stamps packets: the NIC on the way to the server if it is set up to, else the kernel."""

import ctypes
import fcntl
import ipaddress
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from farseal_loadgen.errors import LoadError

SIOCGIFADDR, SIOCETHTOOL, SIOCSHWTSTAMP, SIOCGHWTSTAMP = 0x8915, 0x8946, 0x89B0, 0x89B1
_ETHTOOL_GET_TS_INFO = 0x41
_TS_INFO = struct.Struct("=IIiI12xI12x")  # command, abilities, clock, send modes, receive filters
_HARDWARE_ABILITIES = 1 << 0 | 1 << 2 | 1 << 6  # SOF_TIMESTAMPING_ TX_HARDWARE, RX_HARDWARE and RAW_HARDWARE
_IFREQ = struct.Struct("16sP16x")
_SO_TIMESTAMPING = 37
_SOFTWARE_RECEIVE_STAMPS = 1 << 3 | 1 << 4  # SOF_TIMESTAMPING_ RX_SOFTWARE and SOFTWARE
_STAMPS_BEGIN_WITHIN_SECONDS = 2


class Stamper(IntEnum):
    KERNEL = 0
    NIC = 1
    TRANSPORT = 2  # SMT, as it takes a request and gives its response


class StampConfig(NamedTuple):
    """The kernel's hwtstamp_config."""

    flags: int
    send_mode: int
    receive_filter: int

    @property
    def stamps_everything(self) -> bool:
        return self.send_mode != 0 and self.receive_filter == STAMP_EVERYTHING.receive_filter


STAMP_EVERYTHING = StampConfig(flags=0, send_mode=1, receive_filter=1)
_CONFIG = struct.Struct("=3i")


class Nic:
    def __init__(self, name: str, handle: socket.socket) -> None:
        self.name = name
        self._handle = handle

    def can_stamp(self) -> bool:
        """Many can stamp only PTP's packets, which is of no use here."""
        try:
            answer = self._ask(SIOCETHTOOL, _TS_INFO.pack(_ETHTOOL_GET_TS_INFO, 0, 0, 0, 0))
        except OSError:
            return False
        _, abilities, _, send_modes, receive_filters = _TS_INFO.unpack(answer)
        return bool(
            abilities & _HARDWARE_ABILITIES == _HARDWARE_ABILITIES
            and send_modes >> STAMP_EVERYTHING.send_mode & 1
            and receive_filters >> STAMP_EVERYTHING.receive_filter & 1
        )

    def config(self) -> StampConfig:
        try:
            return StampConfig(*_CONFIG.unpack(self._ask(SIOCGHWTSTAMP, bytes(_CONFIG.size))))
        except OSError:
            return StampConfig(0, 0, 0)

    def configure(self, config: StampConfig) -> None:
        self._ask(SIOCSHWTSTAMP, _CONFIG.pack(*config))

    def _ask(self, request: int, question: bytes) -> bytes:
        buffer = ctypes.create_string_buffer(question, len(question))
        fcntl.ioctl(self._handle, request, _IFREQ.pack(self.name.encode(), ctypes.addressof(buffer)))
        return buffer.raw


def begin_receive_stamps(connected: socket.socket) -> None:
    """The kernel starts to stamp arrivals a while after the first socket asks. This waits for that."""
    connected.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPING, _SOFTWARE_RECEIVE_STAMPS)
    deadline = time.monotonic() + _STAMPS_BEGIN_WITHIN_SECONDS
    # With no loopback there is no way to tell, and a run's first few replies may go unstamped.
    with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as own:
        own.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPING, _SOFTWARE_RECEIVE_STAMPS)
        own.settimeout(_STAMPS_BEGIN_WITHIN_SECONDS)
        own.bind(("127.0.0.1", 0))
        while time.monotonic() < deadline:
            own.sendto(b"", own.getsockname())
            if own.recvmsg(1, 256)[1]:
                return
            time.sleep(0.001)


def _own_address(connected: socket.socket) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    return ipaddress.ip_address(connected.getsockname()[0].partition("%")[0])


def is_local(connected: socket.socket) -> bool:
    """Whether the socket's peer is on this machine."""
    return _own_address(connected).is_loopback or connected.getsockname()[0] == connected.getpeername()[0]


def nic_of(connected: socket.socket) -> Nic | None:
    """The device that has the socket's own address. Packets for this machine cross none."""
    if is_local(connected):
        return None
    address = _own_address(connected)
    if connected.family == socket.AF_INET6:
        rows = (line.split() for line in Path("/proc/net/if_inet6").read_text().splitlines())
        return next((Nic(row[-1], connected) for row in rows if row[0] == address.packed.hex()), None)
    for _, name in socket.if_nameindex():
        with suppress(OSError):
            if fcntl.ioctl(connected, SIOCGIFADDR, _IFREQ.pack(name.encode(), 0))[20:24] == address.packed:
                return Nic(name, connected)
    return None


@contextmanager
def best_stamper(nic: Nic | None, may_configure: bool) -> Iterator[Stamper]:
    """A device's setting is shared with every other program, so it is changed only if asked, and put back."""
    if nic is None or not nic.can_stamp():
        if may_configure:
            device = nic.name if nic else "the way to the server"
            raise LoadError(
                f"cannot turn on NIC timestamps: {device} has no hardware that stamps every packet"
            )
        yield Stamper.KERNEL
    elif (before := nic.config()).stamps_everything:
        yield Stamper.NIC
    elif not may_configure:
        yield Stamper.KERNEL
    else:
        try:
            nic.configure(STAMP_EVERYTHING)
        except OSError as error:
            raise LoadError(f"cannot turn on {nic.name}'s timestamps: {error.strerror}") from error
        try:
            yield Stamper.NIC
        finally:
            nic.configure(before)
