"""The guest's NIC, its address, and the ports that lead to it."""

import contextlib
import errno
import re
import socket
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Interface
from typing import NamedTuple

from farseal.errors import FarsealError

LOOPBACK = "127.0.0.1"
DHCP = "dhcp"
NICS = {"virtio": "virtio-net-pci,disable-legacy=on", "e1000e": "e1000e", "igb": "igb"}

_FORWARD = re.compile(r"(tcp|udp):(?:([^:]+):)?([0-9]{1,5}):([0-9]{1,5})")
_USER_ROUTER = "10.0.2.2"  # in QEMU's default network
_USER_PREFIXES = range(4, 30)  # lengths that QEMU accepts, with room for its router and name server


class Port(NamedTuple):
    """A port on the host."""

    protocol: str
    address: str
    number: int


class Forward(NamedTuple):
    host: Port
    guest_port: int

    @classmethod
    def parse(cls, text: str) -> "Forward":
        match = _FORWARD.fullmatch(text.strip().lower())
        if not match:
            raise FarsealError(
                f"{text!r} is not tcp|udp:[HOST_ADDRESS:]HOST_PORT:GUEST_PORT, such as tcp:8080:80"
            )
        if not all(0 < int(port) < 1 << 16 for port in (match[3], match[4])):
            raise FarsealError(f"{text!r} has a port that is not from 1 to 65535")
        address = LOOPBACK if match[2] in (None, "localhost") else parse_address(match[2])
        return cls(Port(match[1], address, int(match[3])), int(match[4]))


def parse_address(text: str) -> str:
    try:
        return str(IPv4Address(text.strip()))
    except ValueError as error:
        raise FarsealError(f"{text!r} is not an IPv4 address") from error


def parse_peer(text: str) -> str:
    """The address of another machine, as the guest sees it."""
    address = IPv4Address(parse_address(text))
    if address.is_loopback or address.is_unspecified or address.is_multicast or address.is_reserved:
        raise FarsealError(f"{address} is not an address that a machine can have on the guest's network")
    return str(address)


def parse_ip(text: str) -> str:
    if text.strip().lower() == DHCP:
        return DHCP
    try:
        interface = IPv4Interface(text.strip() if "/" in text else "")
    except ValueError as error:
        raise FarsealError(
            f"{text!r} is not dhcp, or an address with its prefix such as 10.0.2.15/24"
        ) from error
    network = interface.network
    if network.prefixlen < 31 and interface.ip in (network.network_address, network.broadcast_address):
        raise FarsealError(f"{interface.ip} is the first or last address of {network}, which no machine has")
    return f"{parse_peer(str(interface.ip))}/{network.prefixlen}"


@dataclass(frozen=True)
class Addressing:
    """The guest's addresses, as parse_ip() and parse_peer() return them. None leaves one to the kernel."""

    ip: str | None = None
    gateway: str | None = None
    dns: str | None = None

    @property
    def static(self) -> IPv4Interface | None:
        return IPv4Interface(self.ip) if self.ip and self.ip != DHCP else None

    def check(self) -> None:
        if (own := self.static) and self.gateway:
            gateway = IPv4Address(self.gateway)
            if gateway not in own.network or gateway == own.ip:
                raise FarsealError(f"--gateway {gateway} is not another address in {own.network}")

    def kernel_options(self) -> list[str]:
        return [f"{name}={value}" for name, value in vars(self).items() if value]


@dataclass(frozen=True)
class Network:
    nic: str | None = None  # None is virtio, and also forbids outbound connections unless there is a tap
    forwards: tuple[Forward, ...] = ()
    tap: str | None = None  # None is QEMU's user networking
    addressing: Addressing = Addressing()
    announces: bool = False  # whether the kernel's console names each port that the program listens on

    def check(self) -> None:
        self.addressing.check()
        if self.tap is not None and self.forwards:
            raise FarsealError("--forward cannot be used with --tap, where the guest's address is reached")
        own = self.addressing.static
        if self.tap is None and own and own.network.prefixlen not in _USER_PREFIXES:
            raise FarsealError("without --tap, the prefix of --ip must be from 4 to 29")

    def kernel_options(self) -> list[str]:
        """The guest is told where QEMU's services are, if no DHCP server will tell it."""
        told = self.addressing
        if self.tap is None and told.static:
            router, name_server = self._services(told.static)
            told = Addressing(told.ip, router, told.dns or name_server)
        elif self._qemu_restricts:
            told = Addressing(told.ip, told.gateway or _USER_ROUTER, told.dns)
        switches = {"outbound=off": self._blocks_outbound, "announce=on": self.announces}
        return told.kernel_options() + [word for word, is_on in switches.items() if is_on]

    def qemu_options(self) -> list[tuple[str, str]]:
        backend = self._user() if self.tap is None else self._tap(self.tap)
        device = NICS[self.nic or "virtio"]
        # The firmware would spend time on the NIC's boot ROM.
        return [("-netdev", f"{backend},id=net"), ("-device", f"{device},netdev=net,romfile=")]

    def check_nic(self, qemu: str) -> None:
        if self.nic != "igb":
            return
        if (
            b"igb options"
            not in subprocess.run([qemu, "-device", "igb,help"], capture_output=True, check=False).stdout
        ):
            raise FarsealError(
                "this QEMU cannot emulate igb, which came with version 8; --nic e1000e is Intel's too"
            )

    def check_tap(self) -> None:
        if self.tap is None:
            return
        try:
            socket.if_nametoindex(self.tap)
        except OSError as error:
            raise FarsealError(
                f"there is no interface {self.tap!r}; `sudo ip tuntap add NAME mode tap user $USER` makes one"
            ) from error

    @property
    def _blocks_outbound(self) -> bool:
        return self.nic is None and self.tap is None

    @property
    def _qemu_restricts(self) -> bool:
        """Whether QEMU also blocks outbound traffic, as the guest's kernel does. QEMU must not when a UDP
        port is forwarded, since it would drop the guest's replies."""
        return self._blocks_outbound and all(forward.host.protocol == "tcp" for forward in self.forwards)

    @staticmethod
    def _tap(name: str) -> str:
        return f"tap,ifname={name.replace(',', ',,')},script=no,downscript=no"

    def _services(self, own: IPv4Interface) -> tuple[str, str]:
        """The addresses of QEMU's router and name server, within the subnet of the guest's static address."""
        gateway, dns = self.addressing.gateway, self.addressing.dns
        spare = (str(own.network[index]) for index in (2, 3, 1, 4))
        free = (address for address in spare if address not in (str(own.ip), gateway, dns))
        router = gateway or next(free)
        if dns and IPv4Address(dns) in own.network and dns not in (router, str(own.ip)):
            return router, dns
        return router, next(free)

    def _user(self) -> str:
        own = self.addressing.static
        # QEMU's router gives an IPv6 address too, unless the guest only answers or has been told its address.
        switches = {"ipv6=off": self._blocks_outbound or own is not None, "restrict=on": self._qemu_restricts}
        words = ["user", *(word for word, is_on in switches.items() if is_on)]
        if own:
            router, name_server = self._services(own)
            words += [f"net={own.network}", f"host={router}", f"dns={name_server}", f"dhcpstart={own.ip}"]
        for (protocol, address, number), guest_port in self.forwards:
            words.append(f"hostfwd={protocol}:{address}:{number}-{own.ip if own else ''}:{guest_port}")
        return ",".join(words)


def check_free(ports: Sequence[Port]) -> None:
    """Raises if a port cannot be bound, since QEMU would not say why. The ports are all bound at once, which
    also catches a port that is given twice."""
    with contextlib.ExitStack() as held:
        for protocol, address, number in ports:
            kind = socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM
            probe = held.enter_context(socket.socket(socket.AF_INET, kind))
            try:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, protocol == "tcp")
                probe.bind((address, number))
                if protocol == "tcp":
                    probe.listen()
            except OSError as error:
                cause = {
                    errno.EADDRINUSE: "the port is in use, or given twice",
                    errno.EADDRNOTAVAIL: "this machine does not have that address",
                    errno.EACCES: "a port so low needs privilege",
                }.get(error.errno or 0, error.strerror)
                raise FarsealError(f"cannot listen on {protocol} {address}:{number}: {cause}") from error
