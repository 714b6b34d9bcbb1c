"""The machine that `farseal boot` asks QEMU for, and what it refuses. Nothing here boots."""

import json
import os
import signal
import socket
import sys

import pytest

from farseal import machine
from farseal.errors import FarsealError
from farseal.guests import accelerator, signal_relay
from farseal.guests.network import Network
from farseal.guests.qemu import QEMU, Guest, Hardware
from farseal.image import Image
from farseal.paging import Paging
from farseal.units import MIB
from helpers import run_farseal
from in_process import usage_error

pytestmark = pytest.mark.alone


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Runs the command with a QEMU that only notes its arguments, and gives each option's values."""
    noted = tmp_path / "arguments"
    script = f"#!{sys.executable}\nimport json, sys\njson.dump(sys.argv[1:], open({str(noted)!r}, 'w'))\n"
    (tmp_path / QEMU).write_text(script)
    (tmp_path / QEMU).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    def run(options, command="boot {} -- busybox true"):
        result = run_farseal(*command.format(options).split(), cwd=tmp_path)
        assert b"before the program had ended" in result.stderr
        words = json.loads(noted.read_text())
        found = {"stderr": result.stderr.decode()}
        for name, value in zip(words, [*words[1:], ""], strict=True):
            if name.startswith("-"):
                found.setdefault(name, []).append(value)
        return found

    return run


def test_by_default_there_is_one_core_and_no_nic(launch):
    qemu = launch("")
    assert (qemu["-smp"], qemu["-append"]) == (["1"], ["cpus=1"])
    assert "-nodefaults" in qemu
    assert not {"-netdev", "-gdb", "-S"} & set(qemu)


@pytest.mark.parametrize(
    ("options", "cpus"), [("--cpus 4", 4), ("--workers 3", 3), ("--cpus 4 --workers 2", 4)]
)
def test_cores(launch, options, cpus):
    qemu = launch(options)
    assert (qemu["-smp"], qemu["-append"]) == ([str(cpus)], [f"cpus={cpus}"])


def test_a_forward_is_on_loopback_unless_told_otherwise(launch):
    port = free_port()
    qemu = launch(
        f"--forward tcp:{port}:80 --forward UDP:localhost:{port}:53 --forward tcp:127.0.0.2:{port}:81"
    )
    assert qemu["-netdev"] == [
        f"user,ipv6=off,hostfwd=tcp:127.0.0.1:{port}-:80,hostfwd=udp:127.0.0.1:{port}-:53,"
        f"hostfwd=tcp:127.0.0.2:{port}-:81,id=net"
    ]
    assert "virtio-net-pci,disable-legacy=on,netdev=net,romfile=" in qemu["-device"]
    assert qemu["-append"] == ["cpus=1 outbound=off"]


def test_with_only_tcp_forwarded_qemu_keeps_the_guest_in_too(launch):
    port = free_port()
    qemu = launch(f"--forward tcp:{port}:80")
    assert qemu["-netdev"] == [f"user,ipv6=off,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:80,id=net"]
    assert qemu["-append"] == ["cpus=1 gateway=10.0.2.2 outbound=off"]


@pytest.mark.parametrize(
    ("options", "services", "told"),
    [
        ("--ip 10.0.2.15/24", "host=10.0.2.2,dns=10.0.2.3", "gateway=10.0.2.2 dns=10.0.2.3"),
        ("--ip 10.0.2.2/29", "host=10.0.2.3,dns=10.0.2.1", "gateway=10.0.2.3 dns=10.0.2.1"),
        (
            "--ip 10.0.2.9/24 --gateway 10.0.2.3",
            "host=10.0.2.3,dns=10.0.2.2",
            "gateway=10.0.2.3 dns=10.0.2.2",
        ),
        ("--ip 10.0.2.9/24 --dns 10.0.2.2", "host=10.0.2.3,dns=10.0.2.2", "gateway=10.0.2.3 dns=10.0.2.2"),
        ("--ip 10.0.2.9/24 --dns 192.0.2.1", "host=10.0.2.2,dns=10.0.2.3", "gateway=10.0.2.2 dns=192.0.2.1"),
    ],
)
def test_qemus_network_moves_to_a_fixed_address(launch, options, services, told):
    port, interface = free_port(), options.split()[1]
    own, prefix = interface.split("/")
    qemu = launch(f"--nic e1000e --forward tcp:{port}:80 {options}")
    assert qemu["-netdev"] == [
        f"user,ipv6=off,net=10.0.2.0/{prefix},{services},dhcpstart={own},"
        f"hostfwd=tcp:127.0.0.1:{port}-{own}:80,id=net"
    ]
    assert "e1000e,netdev=net,romfile=" in qemu["-device"]
    assert qemu["-append"] == [f"cpus=1 ip={interface} {told}"]


def test_on_a_tap_the_guest_is_told_only_what_was_given(launch):
    qemu = launch("--tap lo --ip 192.0.2.9/31")
    assert qemu["-netdev"] == ["tap,ifname=lo,script=no,downscript=no,id=net"]
    assert qemu["-append"] == ["cpus=1 ip=192.0.2.9/31"]


def test_gdb_gets_a_paused_guest_on_loopback(launch):
    port = free_port()
    qemu = launch(f"--gdb {port}")
    assert "-S" in qemu
    assert qemu["-gdb"] == [f"tcp:127.0.0.1:{port}"]
    assert f"target remote 127.0.0.1:{port}" in qemu["stderr"]


def test_the_kernels_share_of_ram():
    def mebibytes(**hardware):
        paging = Paging(8 * MIB, memnode_bytes=MIB)
        return Guest(Image.of_program(["busybox"]), paging, "tcg", Hardware(**hardware)).ram_bytes // MIB

    assert mebibytes(cpus=9) == mebibytes() + 8
    assert mebibytes(network=Network()) == mebibytes() + 128
    assert mebibytes(kernel_bytes=117 * MIB) == mebibytes() + 100


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--cpus 0", "range"),
        ("--cpus 65", "range"),
        ("--cpus 2 --workers 3", "needs as many cores"),
        ("--forward 80", "such as tcp:8080:80"),
        ("--forward sctp:80:80", "such as tcp:8080:80"),
        ("--forward tcp:0:80", "from 1 to 65535"),
        ("--forward tcp:80:65536", "from 1 to 65535"),
        ("--forward tcp:node.example:80:80", "not an IPv4 address"),
        ("--nic rtl8139", "e1000e"),
        ("--ip dhcp", "need a NIC"),
        ("--nic virtio --ip 10.0.2.15", "with its prefix"),
        ("--nic virtio --ip 10.0.2.0/24", "first or last address"),
        ("--nic virtio --ip 10.0.2.1/30", "from 4 to 29"),
        ("--nic virtio --ip 10.0.2.15/24 --gateway 10.0.3.1", "not another address in 10.0.2.0/24"),
        ("--nic virtio --dns 127.0.0.53", "guest's network"),
        ("--tap tap0 --forward tcp:80:80", "cannot be used with --tap"),
        ("--kernel-memory 1M", "between"),
        ("--gdb 0", "range"),
        ("--accel xen", "tcg"),
    ],
)
def test_a_bad_option_is_a_usage_error(options, cause):
    assert cause in usage_error("boot", *options.split(), "--", "busybox", "true")


def test_what_the_host_lacks_is_named():
    with socket.create_server(("127.0.0.1", 0)) as server:
        taken, free = server.getsockname()[1], free_port()
        for options, cause in [
            (f"--forward tcp:{taken}:80", f"127.0.0.1:{taken}: the port is in use"),
            (f"--gdb {taken}", "in use"),
            (f"--forward udp:{free}:1 --forward udp:{free}:2", "given twice"),
            ("--tap no-such-tap", "there is no interface"),
        ]:
            result = run_farseal("boot", *options.split(), "--", "busybox", "true")
            assert result.returncode == 1
            assert cause in result.stderr.decode()


# Accelerators


@pytest.mark.parametrize(
    ("flags", "problem", "wanted", "chosen"),
    [
        ({"vmx"}, None, None, "kvm"),
        ({"svm"}, None, None, "kvm"),
        (set(), None, None, "tcg"),
        ({"vmx"}, "it is busy", None, "tcg"),
        ({"vmx"}, None, "tcg", "tcg"),
        (set(), None, "kvm", "kvm"),
    ],
)
def test_the_choice_of_accelerator(monkeypatch, flags, problem, wanted, chosen):
    monkeypatch.setattr(machine, "cpu_flags", lambda: flags)
    monkeypatch.setattr(accelerator, "kvm_problem", lambda: problem)
    assert accelerator.choose_accelerator(wanted) == chosen


@pytest.mark.parametrize(("name", "cause"), [("absent", "cannot open"), ("file", "makes no virtual machine")])
def test_kvm_is_never_swapped_for_emulation(tmp_path, monkeypatch, name, cause):
    (tmp_path / "file").touch()
    monkeypatch.setattr(accelerator, "KVM_DEVICE", str(tmp_path / name))
    with pytest.raises(FarsealError, match=f"{cause}.*--accel tcg"):
        accelerator.choose_accelerator("kvm")


@pytest.mark.parametrize(
    "command",
    [
        "boot {} -- busybox true",
        "demo {}",
        "serve array --host unikernel --listen udp://127.0.0.1:0 {}",
        "sweep --app array --host unikernel --size 1M {}",
    ],
)
def test_every_command_that_boots_takes_accel(launch, command):
    qemu = launch("--accel tcg", command)
    assert qemu["-accel"] == ["tcg"]
    assert "-vaes" in qemu["-cpu"][0]


@pytest.mark.parametrize("command", ["serve array --listen udp://127.0.0.1:0", "sweep --app array"])
def test_accel_needs_a_guest(command):
    message = usage_error(*command.split(), "--host", "linux", "--accel", "tcg")
    assert message.startswith("--accel is for --host unikernel")


# Signals


class DeafNode:
    def __init__(self, is_paused=False):
        self.signals = []
        self.send_signal = self.signals.append
        self.is_paused = lambda: is_paused


def test_signals_are_passed_on_until_a_second_asks_to_stop():
    node, before = DeafNode(), signal.getsignal(signal.SIGTERM)
    numbers = [signal.SIGUSR1, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM]
    with signal_relay.passed_on(node):
        for number in numbers:
            signal.raise_signal(number)
        with pytest.raises(SystemExit, match=str(128 + signal.SIGTERM)):
            signal.raise_signal(signal.SIGTERM)
    assert node.signals == numbers
    assert signal.getsignal(signal.SIGTERM) == before


def test_one_signal_ends_a_guest_that_waits_for_gdb():
    with signal_relay.passed_on(DeafNode(is_paused=True)), pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
