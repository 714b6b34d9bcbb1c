"""Two sites joined by a watched link, each part in a network namespace of our own.

paris's host -- paris's gateway -- middle -- berlin's gateway -- berlin's host
"""

import collections
import concurrent.futures
import contextlib
import ctypes
import errno
import functools
import os
import platform
import re
import socket
import subprocess

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether
from scapy.utils import checksum

from farseal import native
from farseal.errors import FarsealError
from farseal.gateway import config, control, data_plane, links
from memnodes import wait_until
from test_node_networks import Host

SECRET = bytes(range(16))
ADDED = 60
MTU = 9000
_EVERY_PROTOCOL = 3
_SO_RCVBUFFORCE = 33
_NAMES = {1: "paris", 2: "berlin"}


@functools.cache
def require_gateway():
    """Skips for what the machine lacks. A program that a fit kernel's verifier refuses is a failure."""
    native.built("lib/libfarseal_gateway.so")  # skips only if the gateway is off
    try:
        data_plane.check_machine()
    except FarsealError as error:
        pytest.skip(str(error))
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < (6, 1):
        pytest.skip("the gateway needs Linux 6.1")
    with Host() as host:
        try:
            host.run(
                "ip link add type veth; ip link add type bridge;"
                "tc qdisc add dev lo clsact; tc filter add dev lo egress bpf bytecode '1,6 0 0 0'"
            )
        except subprocess.CalledProcessError:
            pytest.skip("this kernel lacks veth, bridges or tc's BPF filter")
    try:
        with data_plane.loaded(config.Config("probe", "none", []), data_plane.Wiring()):
            pass
    except FarsealError as error:
        if not any(os.strerror(number) in str(error) for number in (errno.EPERM, errno.ENOSYS)):
            raise
        pytest.skip(str(error))


def inside(host, function, *arguments):
    """Calls it on a thread that has entered the host's namespace."""

    def call():
        with open(f"/proc/{host.process.pid}/ns/net") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
        return function(*arguments)

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(call).result()


class Port:
    """Sends frames from an interface, and keeps those that arrive there."""

    def __init__(self, host, interface):
        self._socket = inside(host, socket.socket, socket.AF_PACKET, socket.SOCK_RAW)
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 128 << 20)
        inside(host, self._socket.bind, (interface, _EVERY_PROTOCOL))
        self._socket.settimeout(60)

    def close(self):
        self._socket.close()

    def send(self, frame):
        self._socket.send(bytes(frame))

    def receive(self):
        while True:
            frame, address = self._socket.recvfrom(1 << 17)
            if address[2] != socket.PACKET_OUTGOING:
                return frame

    def drain(self):
        frames = []
        self._socket.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while True:
                frames.append(self.receive())
        self._socket.settimeout(60)
        return frames


@contextlib.contextmanager
def on_core(core):
    """A core forwards its packets in order."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def ethernet(sender=1):
    return Ether(src=f"02:00:00:00:00:0{sender}", dst=f"02:00:00:00:00:0{3 - sender}")


@functools.cache
def _roce_headers(version):
    ip = IP(src="10.1.0.2", dst="10.2.0.2") if version == 4 else IPv6(src="fd00:1::2", dst="fd00:2::2")
    return bytes(ethernet() / ip / UDP(dport=4791, chksum=0) / bytes(8))[:-8]


def numbered(number, version=4):
    """A frame from Paris to RoCE's port. Patched, since scapy takes seconds to build thousands."""
    return _roce_headers(version) + b"#" + number.to_bytes(7, "big")


def mended(frame, udp=34):
    """With right checksums. `udp` is that header's offset."""
    ip, datagram = frame[14:udp], frame[udp : udp + 6] + bytes(2) + frame[udp + 8 :]
    addresses = ip[8:]
    if frame[12:14] == b"\x08\0":
        ip = ip[:10] + checksum(ip[:10] + ip[12:]).to_bytes(2, "big") + ip[12:]
        addresses = ip[12:20]
    total = checksum(addresses + b"\0\x11" + datagram[4:6] + datagram) or 0xFFFF
    return frame[:14] + ip + datagram[:6] + total.to_bytes(2, "big") + datagram[8:]


def is_offer(frame):
    """It ends with a header of version 2, no protocol and no proof, a tag, and 28 bytes of text."""
    return frame[-80:-78] == b"\x02\x3b" and frame[-52:-44] == bytes(8)


@contextlib.contextmanager
def dropping(site, **expected):
    before = collections.Counter(site.drops())
    yield
    assert collections.Counter(site.drops()) - before == collections.Counter(expected)


class Site:
    """Site 1 has 10.1.0.0/16 and fd00:1::/64, and site 2 likewise."""

    def __init__(self, stack, number, middle, folder):
        self.number, self.name, self.file = number, _NAMES[number], folder / f"{_NAMES[number]}.toml"
        self.record = folder / f"{self.name}.keys"
        self.host, self.gateway = stack.enter_context(Host()), stack.enter_context(Host())
        self.gateway.prefix += ["env", f"FARSEAL_GATEWAY_RECORD={self.record}"]
        self.gateway.run(
            f"ip link add lan mtu {MTU} type veth peer name wire mtu {MTU} netns {self.host.process.pid};"
            f"ip link add wan mtu {MTU} type veth peer name to{number} mtu {MTU} netns {middle.process.pid};"
            "ip link set lan up; ip link set wan up"
        )
        # Otherwise a veth would carry an unfinished checksum across, which no wire does.
        inside(self.gateway, links.stop_checksum_offload, "wan")
        self.host.run("ip link set wire up")
        middle.run(f"ip link set to{number} master bridge up")

    def write(self, keys=None, send_key=1, top="", more_peers=""):
        other = 3 - self.number
        lines = "".join(f'keys.{label} = "{key.hex()}"\n' for label, key in (keys or {1: SECRET}).items())
        self.file.touch(0o600)
        self.file.write_text(
            f'format = 1\nname = "{self.name}"\ninterface = "wan"\n{top}\n'
            f'[peers.{_NAMES[other]}]\nnetworks = ["10.{other}.0.0/16", "fd00:{other}::/64"]\n'
            f"send_key = {send_key}\n{lines}{more_peers}"
        )

    def attach(self, *arguments, **options):
        self.write(*arguments, **options)
        inside(self.gateway, control.attach, config.read(self.file), self.record)

    def status(self):
        return inside(self.gateway, control.status, "wan")

    def drops(self):
        return {cause: count for cause, count in self.status()["dropped"].items() if count}

    def command(self, *words, status=0):
        """Returns what `farseal gateway` printed."""
        argv = [*self.gateway.prefix, native.built("bin/farseal"), "gateway", *words]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=120, check=False)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout


class Sites:
    def __init__(self, stack, folder):
        self._stack = stack
        self.middle = stack.enter_context(Host())
        self.middle.run("ip link add bridge up type bridge mcast_snooping 0")
        self.paris, self.berlin = self.both = [Site(stack, number, self.middle, folder) for number in _NAMES]
        for site in self.both:
            site.wire, site.link = self._port(site.host, "wire"), self._port(self.middle, f"to{site.number}")

    def _port(self, host, interface):
        return self._stack.enter_context(contextlib.closing(Port(host, interface)))

    def bridge(self):
        """The gateways become bumps in the wire, which leave even the TTL alone."""
        for site in self.both:
            site.gateway.run(
                "ip link add bridge up type bridge mcast_snooping 0;"
                "ip link set lan master bridge; ip link set wan master bridge"
            )
        self._wait_for_carriers()

    def _wait_for_carriers(self):
        """Linux may take a second to notice one, unless it is asked about that very interface."""
        for host in (self.middle, *(host for site in self.both for host in (site.host, site.gateway))):
            each = "$(ip -brief link show type veth | cut -d@ -f1)"
            listing = f"for name in {each}; do ip link show $name; done; bridge link"
            wait_until(lambda: not re.search("state (?!UP|forwarding)", host.run(listing)))  # noqa: B023

    def route(self):
        """The gateways become routers, and each host gets the address 10.N.0.2."""
        for site in self.both:
            own, other = site.number, 3 - site.number
            site.gateway.run(
                f"ip address add 10.{own}.0.1/16 dev lan; ip address add 192.0.2.{own}/24 dev wan;"
                f"ip route add 10.{other}.0.0/16 via 192.0.2.{other}; echo 1 >/proc/sys/net/ipv4/ip_forward"
            )
            site.host.run(f"ip address add 10.{own}.0.2/16 dev wire; ip route add default via 10.{own}.0.1")
        self._wait_for_carriers()

    def carry(self, frames, sender=1, from_link=False, core=None):
        """Returns what the link saw of the frames, offers apart, and what reached the other site's host.

        With `from_link` they start on the link. A marker that follows them shows when all have arrived.
        """
        near, far = self.both[sender - 1], self.both[2 - sender]
        marker = bytes(ethernet(sender) / IP(src="198.51.100.1", dst="198.51.100.2") / UDP(sport=9, dport=9))

        def until_marker(port):
            frames = iter(port.receive, marker)
            return [frame for frame in frames if frame[6:12] == marker[6:12] and not is_offer(frame)]

        def send_marker():
            (far.link if from_link else near.wire).send(marker)

        with on_core(min(os.sched_getaffinity(0)) if core is None else core):
            for frame in frames:
                (far.link if from_link else near.wire).send(frame)
            # The first marker skips the loop, so it may overtake by one hop. The second cannot.
            send_marker()
            arrived = until_marker(far.wire)
            send_marker()
            arrived += until_marker(far.wire)
        return [] if from_link else until_marker(near.link) + until_marker(near.link), arrived

    def withhold(self, frames):
        """Returns the frames as Paris sends them on the link. Berlin does not get them."""
        isolate = "bridge link set dev to1 isolated {0}; bridge link set dev to2 isolated {0}".format
        self.middle.run(isolate("on"))
        self.paris.link.drain()
        arriving = iter(self.paris.link.receive, None)
        sent = (seen for seen in arriving if seen[6:12] == frames[0][6:12] and not is_offer(seen))
        on_link = []
        with on_core(min(os.sched_getaffinity(0))):
            for frame in frames:
                self.paris.wire.send(frame)
                on_link.append(next(sent))
        self.middle.run(isolate("off"))
        return on_link


@contextlib.contextmanager
def sites(folder):
    require_gateway()
    with contextlib.ExitStack() as stack:
        yield Sites(stack, folder)
