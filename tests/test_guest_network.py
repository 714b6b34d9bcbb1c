"""The unikernel's network: through QEMU to the host's loopback, and on a tap in a namespace."""

import concurrent.futures
import os
import random
import re
import select
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from farseal.benchmarks import guest_connections
from guests import HOST, Booted, free_port
from helpers import program, run_farseal
from memnodes import wait_until

pytestmark = pytest.mark.alone

NICS = ("virtio", "e1000e")


def echo_server(*options, tcp=0, udp=0):
    forwards = [f"--forward={kind}:{port}:7" for kind, port in (("tcp", tcp), ("udp", udp)) if port]
    return Booted(("--local", "1M", *options, *forwards), program("network-static"), "echo")


def echoed(port, data):
    with (
        socket.create_connection(("127.0.0.1", port), timeout=60) as client,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        pool.submit(lambda: (client.sendall(data), client.shutdown(socket.SHUT_WR)))
        return b"".join(iter(lambda: client.recv(1 << 16), b""))


@pytest.mark.parametrize("nic", NICS)
@pytest.mark.parametrize("addressing", [(), ("--ip", "192.168.77.9/24")], ids=["dhcp", "static"])
def test_tcp_and_udp_carry_every_byte(nic, addressing):
    tcp, udp = free_port(), free_port(socket.SOCK_DGRAM)
    generator = random.Random(1)
    with (
        echo_server("--nic", nic, *addressing, tcp=tcp, udp=udp) as guest,
        socket.socket(type=socket.SOCK_DGRAM) as client,
    ):
        guest.read_until("listening")
        data = generator.randbytes(5_000_000)
        assert echoed(tcp, data) == data
        client.settimeout(60)
        for size in (1, 1472, 1473, 9000):
            client.sendto(datagram := generator.randbytes(size), ("127.0.0.1", udp))
            assert client.recv(1 << 16) == datagram


def test_clients_that_connect_together_are_all_served():
    port = free_port()
    with echo_server("--cpus", "2", tcp=port) as guest, concurrent.futures.ThreadPoolExecutor(50) as pool:
        guest.read_until("listening")
        messages = [b"%d" % number for number in range(2500)]  # more than there is RAM for, if any were kept
        assert list(pool.map(lambda message: echoed(port, message), messages)) == messages


@pytest.mark.parametrize(("given", "bound"), [("", "127.0.0.1"), ("127.0.0.2:", "127.0.0.2")])
def test_a_forward_binds_to_loopback_unless_told(given, bound):
    port = free_port()
    with Booted(("--forward", f"tcp:{given}{port}:7"), program("network-static"), "echo") as guest:
        guest.read_until("listening")
        socket.create_connection((bound, port), timeout=60).close()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.3", port), timeout=60)


@pytest.mark.parametrize("nic", NICS)
def test_a_guest_calls_out_from_its_leased_address(nic):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        with Booted(
            ("--nic", nic), program("network-static"), "call", HOST, server.getsockname()[1]
        ) as guest:
            with server.accept()[0] as caller:
                assert b"".join(iter(lambda: caller.recv(1 << 16), b"")) == b"10.0.2.15" + b" " * 200_000
            assert guest.process.wait(60) == 0


@pytest.mark.parametrize("nic", [(), ("--nic", "virtio")], ids=["forward alone", "with a nic"])
def test_only_a_nic_lets_the_guest_call_out(nic):
    port = free_port(socket.SOCK_DGRAM)
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.socket(type=socket.SOCK_DGRAM) as client,
    ):
        udp.bind(tcp.getsockname())
        client.settimeout(60)
        argv = (program("network-static"), "answer", tcp.getsockname()[1])
        with Booted((*nic, "--forward", f"udp:{port}:7"), *argv) as guest:
            guest.read_until("listening")
            client.sendto(b"?", ("127.0.0.1", port))
            results = [guest.process.stdout.readline().strip().partition(": ")[2] for _ in range(11)]
            assert results[:9] == 9 * ["sent" if nic else "Network is unreachable"]
            assert "sent" not in results[9:]
            assert {client.recv(9) for _ in range(2 if nic else 1)} == ({b"o", b"?"} if nic else {b"?"})
            # What left the forwarded port did so before that reply.
            assert select.select([tcp, udp], [], [], 0)[0] == ([tcp, udp] if nic else [])
            # The kernel's console is another stream, which can lag behind the program's output.
            wait_until(lambda: nic or "--nic lets it call out" in guest.errors())
            assert guest.errors().count("--nic lets it call out") == (0 if nic else 1)


def test_with_only_tcp_forwarded_the_guest_cannot_call_out():
    with socket.create_server(("127.0.0.1", 0)) as server:
        argv = (program("network-static"), "call", HOST, server.getsockname()[1])
        result = run_farseal("boot", "--forward", f"tcp:{free_port()}:7", "--", *argv)
        assert result.returncode == 1
        assert b"Network is unreachable" in result.stderr
        assert not select.select([server], [], [], 0)[0]


def test_every_udp_client_is_answered_with_forward_alone():
    port = free_port(socket.SOCK_DGRAM)
    with echo_server(udp=port) as guest:
        guest.read_until("listening")
        for size in range(1, 9000, 45):
            with socket.socket(type=socket.SOCK_DGRAM) as client:
                client.settimeout(60)
                client.sendto(datagram := random.Random(size).randbytes(size), ("127.0.0.1", port))
                assert client.recv(1 << 16) == datagram


def test_the_name_server_comes_from_dhcp_unless_given():
    for options, server in [((), "10.0.2.3"), (("--dns", "10.0.2.77"), "10.0.2.77")]:
        result = run_farseal("boot", "--nic", "virtio", *options, "--", "busybox", "cat", "/etc/resolv.conf")
        assert result.stdout.decode() == f"nameserver {server}\n"


def test_without_a_nic_nothing_is_in_reach():
    result = run_farseal("boot", "--", program("network-static"), "call", HOST, "9")
    assert result.returncode == 1
    assert b"Network is unreachable" in result.stderr


def test_a_flood_of_connections_is_refused_and_leaves_ram_for_tables_and_threads():
    sizes = ("--memnode-size", "256M", "--kernel-memory", "12M")
    result = run_farseal("boot", *sizes, "--", program("network-static"), "flood")
    assert result.returncode == 0, result.stderr
    assert b"No buffer space" in result.stderr
    assert result.stderr.count(b"--kernel-memory") == 1
    assert int(result.stdout.split()[0]) > 1000


def test_an_open_connection_goes_on_when_the_kernels_ram_is_used_up():
    port, data = free_port(), random.Random(1).randbytes(300_000)
    options = ("--memnode-size", "256M", "--kernel-memory", "12M", f"--forward=tcp:{port}:7")
    with Booted(options, program("network-static"), "squeeze") as guest:
        guest.read_until("listening")
        assert echoed(port, data) == data
        assert guest.process.wait(60) == 0
        assert "No buffer space" in guest.errors()


def test_many_slow_readers_each_have_64_kib():
    result = run_farseal("boot", "--memnode-size", "256M", "--", program("network-static"), "stall")
    assert (result.returncode, result.stderr) == (0, b"")
    assert min(map(int, result.stdout.split())) == 64 << 10


@pytest.mark.long
def test_a_thousand_connections_fit_the_default_kernel_memory():
    if not guest_connections.can_have_a_tap():
        pytest.skip("this user cannot have a tap in a network namespace")
    costs = guest_connections.request_costs(requests=100, repeats=1)
    assert set(costs) == {"loopback.10", "loopback.1000", "nic.10", "nic.1000"}
    assert all(ns > 0 for ns in costs.values())


@pytest.mark.parametrize("nic", ["virtio", pytest.param("e1000e", marks=pytest.mark.long)])
def test_linux_on_the_same_link_agrees_on_both_versions_of_ip(nic):
    namespace = ["unshare", "--map-root-user", "--net"]
    probe = "ip tuntap add tap mode tap && ip address add fd09::1/64 dev tap"
    if subprocess.run([*namespace, "sh", "-c", probe], capture_output=True, check=False).returncode != 0:
        pytest.skip("this user cannot have a tap with IPv6 in a network namespace")
    paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
    peer = [*namespace, sys.executable, Path(__file__).with_name("tap_peer.py"), nic]
    subprocess.run(peer, env=os.environ | paths, check=True, timeout=240)


def test_the_nic_is_listed_with_the_addresses_that_qemu_gives():
    script = ("busybox", "ip", "-o")
    addresses = run_farseal("boot", "--nic", "virtio", "--", *script, "address").stdout.decode()
    assert re.findall(r"(\w+) +inet6? (\S+)", addresses) == [
        ("lo", "127.0.0.1/8"),
        ("lo", "::1/128"),
        ("eth0", "10.0.2.15/24"),
        ("eth0", "fe80::5054:ff:fe12:3456/64"),
        ("eth0", "fec0::5054:ff:fe12:3456/64"),
    ]
    routes = run_farseal("boot", "--nic", "virtio", "--", *script, "route").stdout.decode()
    assert " ".join(routes.split()) == "default via 10.0.2.2 dev eth0 10.0.2.0/24 dev eth0 scope link"


@pytest.mark.parametrize(("own", "as_seen"), [("127.0.0.1", HOST), ("::1", "fec0::2")], ids=["v4", "v6"])
def test_a_first_datagram_just_before_exit_is_delivered(own, as_seen):
    with socket.socket(socket.AF_INET6 if ":" in own else socket.AF_INET, socket.SOCK_DGRAM) as server:
        try:
            server.bind((own, 0))
        except OSError:
            pytest.skip(f"this machine's loopback lacks {own}")
        server.settimeout(60)
        argv = (program("network-static"), "tell", as_seen, str(server.getsockname()[1]))
        result = run_farseal("boot", "--nic", "virtio", "--", *argv)
        assert result.returncode == 0, result.stderr
        assert server.recv(9) == b"bye"
