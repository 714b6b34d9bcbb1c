"""Linux as the guest's neighbour on a tap. Run as root of a new network namespace, with the NIC's name."""

import concurrent.futures
import errno
import random
import socket
import subprocess
import sys
import threading

import pytest
from scapy.layers.dhcp import BOOTP, DHCP
from scapy.layers.inet import ICMP, IP, UDP, fragment
from scapy.layers.inet6 import (
    ICMPv6EchoRequest,
    ICMPv6ND_RA,
    ICMPv6NDOptPrefixInfo,
    IPv6,
    IPv6ExtHdrFragment,
    fragment6,
)
from scapy.layers.l2 import Ether

from guests import Booted
from helpers import program

GUEST_MAC, OWN_MAC = "52:54:00:12:34:56", "02:00:00:00:00:09"
GUEST_V4, OWN_V4 = "10.9.0.2", "10.9.0.1"
GUEST_V6, OWN_V6 = "fd09::5054:ff:fe12:3456", "fd09::1"
GUEST_LINK_LOCAL = "fe80::5054:ff:fe12:3456%tap"
BEYOND_THE_ROUTER = "fd0a::1"
ADVERTISEMENT = IPv6(src="fe80::1", dst="ff02::1") / ICMPv6ND_RA() / ICMPv6NDOptPrefixInfo(prefix="fd09::")

LINK = f"""
    ip tuntap add tap mode tap; ip link set tap address {OWN_MAC} up; ip link set lo up
    ip address add {OWN_V4}/24 dev tap; ip address add {BEYOND_THE_ROUTER} dev lo
    ip address add fe80::1/64 dev tap nodad; ip address add {OWN_V6}/64 dev tap nodad
"""


def connected(host, kind, port=7, protocol=0, source=None):
    family, *_, address = socket.getaddrinfo(host, port)[0]
    client = socket.socket(family, kind, protocol)
    client.settimeout(60)
    if source:
        client.bind((source, 0))
    client.connect(address)
    return client


def inject(*packets):
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
        for packet in packets:
            wire.sendto(bytes(Ether(src=OWN_MAC, dst=GUEST_MAC) / packet), ("tap", 0))


def check_echoes(host, source=None):
    generator = random.Random(1)
    data = generator.randbytes(300_000)
    with (
        connected(host, socket.SOCK_STREAM, source=source) as client,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        pool.submit(lambda: (client.sendall(data), client.shutdown(socket.SHUT_WR)))
        assert b"".join(iter(lambda: client.recv(1 << 16), b"")) == data
    with connected(host, socket.SOCK_DGRAM, source=source) as client:
        for size in (0, 1, 1452, 1453, 1472, 1473, 65507):
            client.send(datagram := generator.randbytes(size))
            assert client.recv(1 << 16) == datagram


def check_refusals(host):
    with pytest.raises(ConnectionRefusedError):
        connected(host, socket.SOCK_STREAM, 9)
    with connected(host, socket.SOCK_DGRAM, 9) as client:
        client.send(b"?")
        with pytest.raises(ConnectionRefusedError):
            client.recv(1)


def check_pings():
    data = bytes(range(250)) * 12
    for host, protocol, request, reply_type in [
        (GUEST_V4, socket.IPPROTO_ICMP, ICMP() / data, 0),
        (GUEST_V6, socket.IPPROTO_ICMPV6, ICMPv6EchoRequest(cksum=0, data=data), 129),
    ]:
        with connected(host, socket.SOCK_RAW, 0, protocol) as client:
            client.send(bytes(request))
            while not (reply := client.recv(1 << 16)).endswith(data):
                pass  # neighbour discovery
            assert reply[-len(data) - 8] == reply_type


def check_disorderly_fragments():
    data = random.Random(2).randbytes(3000)
    for host in (GUEST_V4, GUEST_V6):
        with connected(host, socket.SOCK_DGRAM) as client:
            datagram = UDP(sport=client.getsockname()[1], dport=7) / data
            if host == GUEST_V4:
                pieces = fragment(IP(src=OWN_V4, dst=host) / datagram, 1000)
            else:
                pieces = fragment6(IPv6(src=OWN_V6, dst=host) / IPv6ExtHdrFragment() / datagram, 1280)
            inject(pieces[-1], *reversed(pieces))
            assert client.recv(1 << 16) == data


def check_udp_lite():
    for host in (GUEST_V4, GUEST_V6):
        try:
            client = connected(host, socket.SOCK_DGRAM, protocol=socket.IPPROTO_UDPLITE)
        except OSError as error:
            if error.errno == errno.EPROTONOSUPPORT:  # not every Linux has it
                return
            raise
        with client:
            client.setsockopt(socket.IPPROTO_UDPLITE, socket.UDPLITE_SEND_CSCOV, 11)
            client.send(b"partly covered")
            assert client.recv(99) == b"partly covered"


def check_forged_addresses(guest):
    """The guest prints each datagram that starts with "print"."""
    forged = [
        *(IP(src=OWN_V4, dst=target) for target in ("127.0.0.1", "127.9.9.9")),
        *(IP(src=source, dst=GUEST_V4) for source in ("127.0.0.1", GUEST_V4)),
        *(IPv6(src=OWN_V6, dst=target) for target in ("::1", "::ffff:127.0.0.1", f"::ffff:{GUEST_V4}")),
        *(IPv6(src=source, dst=GUEST_V6) for source in ("::1", "::ffff:127.0.0.1", f"::ffff:{OWN_V4}")),
    ]
    inject(*(header / UDP(sport=9, dport=7) / b"print forged" for header in forged))
    inject(IPv6(src=OWN_V6, dst=GUEST_V6) / UDP(sport=9, dport=7) / b"print honest")
    assert guest.read_line() == "print honest\n"


def check_a_silent_change_of_mac():
    """The guest's answers are lost, until it asks for its neighbour again and retransmits them."""
    clients = [connected(host, socket.SOCK_STREAM) for host in (GUEST_V4, GUEST_V6)]
    script = "ip link set tap address 02:00:00:00:00:0a"
    for host in (GUEST_V4, GUEST_V6):
        script += f"; ip neighbour replace {host} lladdr {GUEST_MAC} dev tap nud permanent"
    subprocess.run(["sh", "-ec", script], check=True)
    for client in clients:
        client.send(b"again")
    for client in clients:
        with client:
            assert client.recv(9) == b"again"


def give_leases(server):
    while True:
        request = BOOTP(server.recv(2000))
        kind = "offer" if ("message-type", 1) in request[DHCP].options else "ack"
        options = [("message-type", kind), ("server_id", OWN_V4), ("subnet_mask", "255.255.255.0"), "end"]
        lease = BOOTP(op=2, xid=request.xid, yiaddr=GUEST_V4, chaddr=request.chaddr) / DHCP(options=options)
        server.sendto(bytes(lease), ("255.255.255.255", 68))


def check_that_a_static_guest_ignores_routers():
    with Booted(("--tap", "tap", "--ip", f"{GUEST_V4}/24"), program("network-static"), "echo") as guest:
        guest.read_until("listening")
        datagram = UDP(sport=9, dport=7)
        inject(
            ADVERTISEMENT,
            IPv6(src=OWN_V6, dst=GUEST_V6) / datagram / b"print global",
            IPv6(src="fe80::1", dst=GUEST_LINK_LOCAL.partition("%")[0]) / datagram / b"print link-local",
        )
        assert guest.read_line() == "print link-local\n"


def check_a_guest_with_a_lease(nic):
    with Booted(("--nic", nic, "--tap", "tap"), program("network-static"), "echo") as guest:
        guest.read_until("listening")
        for host in (GUEST_V4, GUEST_LINK_LOCAL):
            check_echoes(host)
            check_refusals(host)
        inject(ADVERTISEMENT)
        check_echoes(GUEST_V6, BEYOND_THE_ROUTER)
        check_pings()
        check_udp_lite()
        check_disorderly_fragments()
        check_forged_addresses(guest)
        if nic != "virtio":  # which is tested by default, and this takes seconds
            check_a_silent_change_of_mac()
        guest.stop()  # which frees the tap


def main(nic):
    subprocess.run(["sh", "-ec", LINK], check=True)
    with socket.socket(type=socket.SOCK_DGRAM) as dhcp:
        dhcp.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"tap")
        dhcp.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        dhcp.bind(("", 67))
        threading.Thread(target=give_leases, args=(dhcp,), daemon=True).start()
        check_a_guest_with_a_lease(nic)
    if nic == "virtio":
        check_that_a_static_guest_ignores_routers()


if __name__ == "__main__":
    main(sys.argv[1])
