"""ISOs in plain QEMU, paging over their own NIC to a real memory node."""

import re
import socket
import subprocess
import time

import pytest

from farseal import native
from farseal.guests.qemu import EMULATED_CPU, QEMU
from farseal.image import Image
from guests import HOST, STOP, UEFI, Machine, free_port, in_guest, sweep_rocksdb
from hardware import records
from helpers import program, run_farseal
from memnodes import EXTENT, SECRET, Node, wait_until
from relay import Relay

ALLOCATING_CHANNEL = 32


def secret_file(path, text):
    path.write_text(text)
    path.chmod(0o600)
    return path


@pytest.fixture
def node(tmp_path):
    with Node("512M", tenants=secret_file(tmp_path / "tenants", f"alice {SECRET}\n")) as started:
        yield started


@pytest.fixture
def make_iso(tmp_path):
    def make(node, *argv, options=("--local", "2M"), secret=SECRET):
        iso, credential = tmp_path / "test.iso", secret_file(tmp_path / "credential", f"alice {secret}\n")
        paging = ("--memnode", in_guest(node), "--credential", credential, *options)
        result = run_farseal("image", "--iso", "-o", iso, *paging, "--", *argv)
        assert result.returncode == 0, result.stderr
        return iso

    return make


@pytest.fixture
def image(tmp_path):
    """For QEMU's own loader, which is quicker than GRUB."""
    (tmp_path / "test.img").write_bytes(Image.of_program(["busybox", "true"]).pack())
    return tmp_path / "test.img"


def pages_iso(make_iso, node, *options):
    return make_iso(node, program("pages-unikernel"), options=("--local", "1M", *options))


def await_done(machine, commands):
    """Counts the answers, since the kernel's warnings may come between them at any time."""
    wait_until(
        lambda: machine.console().count("done\n") == commands or machine.process.poll() is not None, 180
    )
    assert machine.console().count("done\n") == commands, machine.console()[-2000:]


def command(machine, line):
    done = machine.console().count("done\n")
    machine.type(f"{line}\r")
    await_done(machine, done + 1)


def filled(machine, pages=1000):
    machine.expect("local and the rest on")
    command(machine, f"map {pages} 0")
    command(machine, "fill 1 0")


@pytest.mark.parametrize(
    "firmware", [(), pytest.param((*UEFI, "-smp", "2"), marks=pytest.mark.long)], ids=["seabios", "ovmf"]
)
def test_an_iso_pages_over_its_own_nic(firmware, node, make_iso):
    names = ["files.contents_survive_eviction", "sockets.tcp_bulk", "threads.no_write_lost_to_eviction"]
    with Machine(make_iso(node, program("conformance-dynamic"), *names), *firmware) as machine:
        first, *lines = machine.powered_off().splitlines()
    assert first.startswith(f"farseal: {'2 cores' if firmware else '1 core'} at 10.0.2.15")
    assert lines == [*(f"ok {name}" for name in names), "farseal: exit status 0"]
    assert node.metric("tenant_written_bytes_total", "alice") > 4 << 20
    wait_until(lambda: node.held() == 0, 30)


def cores_of(iso, *options, cpu=EMULATED_CPU):
    with Machine(iso, *options, cpu=cpu) as machine:
        output = machine.powered_off()
    assert output.endswith("exit status 0\n"), output
    return [(core.id, core.uses_x2apic) for core in records(output, "core")]


@pytest.mark.long
def test_without_x2apic_the_cores_use_the_old_mode(node, make_iso):
    iso = make_iso(node, program("hardware-static"), "cores")
    assert cores_of(iso, "-smp", "2", cpu=f"{EMULATED_CPU},-x2apic") == [(0, 0), (1, 0)]


def test_a_core_with_an_id_above_255_works(node, make_iso):
    """With room for so many cores, the firmware hands over in x2APIC mode, with x2APIC entries."""
    version = re.search(r"version (\d+)", subprocess.check_output([QEMU, "--version"], text=True))
    if int(version[1]) < 9:
        pytest.skip("QEMU emulates x2APIC only from version 9")
    iso = make_iso(node, program("hardware-static"), "cores")
    sockets = ("-machine", "q35", "-smp", "2,sockets=3,cores=128,maxcpus=384")
    # Cut to 8 bits, its id would be the second core's.
    far_core = ("-device", "max-x86_64-cpu,socket-id=2,core-id=1,thread-id=0")
    assert cores_of(iso, *sockets, *far_core) == [(0, 1), (1, 1), (257, 1)]


@pytest.mark.long
def test_a_nic_behind_a_switch_gets_its_bridges_and_its_link_set_up(node, make_iso, tmp_path):
    devices = [
        "pcie-root-port,id=root,addr=2,chassis=1",
        "x3130-upstream,id=switch,bus=root",
        "xio3130-downstream,id=unused,bus=switch,addr=0,chassis=2",
        "xio3130-downstream,id=used,bus=switch,addr=1,chassis=3",
        "e1000e,bus=used,netdev=net,romfile=",
    ]
    options = [
        "-machine",
        "q35",
        "-netdev",
        "user,id=net",
        "-trace",
        "pci_cfg_write",
        "-D",
        tmp_path / "trace",
    ]
    options += [word for device in devices for word in ("-device", device)]
    with Machine(make_iso(node, program("hardware-static"), "bridges"), *options, nic=None) as machine:
        output = machine.powered_off()
    masters = {(each.bridge, each.slot): each.is_bus_master for each in records(output, "bridge")}
    assert masters == {(0, 2): 1, (1, 0): 1, (2, 0): 0, (2, 1): 1}, output
    # QEMU's links have no ASPM, so all that shows is the writes to their control registers.
    links = re.findall(
        r"(e1000e) \S+ @0xf0 |(xio3130-downstream 02:01.0) @0xa0 ", (tmp_path / "trace").read_text()
    )
    assert ["".join(link) for link in links] == ["e1000e", "xio3130-downstream 02:01.0"]


@pytest.mark.parametrize(
    "firmware",
    [(), pytest.param(UEFI, marks=[pytest.mark.long, pytest.mark.longest])],
    ids=["seabios", "ovmf"],
)
def test_the_console_can_be_com2(firmware, node, make_iso, tmp_path):
    script = 'echo ready; read line; echo "[$line]"'
    iso = make_iso(node, "busybox", "sh", "-c", script, options=("--console", "com2"))
    with Machine(iso, *firmware, com1=tmp_path / "com1") as machine:
        machine.expect("ready")
        machine.type("hello\r")
        assert machine.powered_off().endswith("[hello]\nfarseal: exit status 0\n")
        assert "GNU GRUB" in machine.console()
    assert b"farseal: " not in (tmp_path / "com1").read_bytes()


@pytest.mark.parametrize(
    ("line", "cpu", "message"),
    [
        ("console=com2", f"{EMULATED_CPU},-rdrand", "no random source"),
        ("local=2x console=com2", EMULATED_CPU, "local takes a size"),
        ("console=com2 console=com5", EMULATED_CPU, "console takes com1, com2, com3 or com4"),
        (f"{'cpus=1 ' * 300} console=com2", EMULATED_CPU, "command line can have 2048 bytes"),
    ],
    ids=["before-the-options", "another-option", "its-own", "too-long"],
)
def test_every_error_reaches_com2(line, cpu, message, image, tmp_path):
    with Machine(
        None, "-kernel", image, "-append", line, cpu=cpu, com1=tmp_path / "com1", nic=None
    ) as machine:
        machine.expect(STOP)
        assert message in machine.console()
    assert (tmp_path / "com1").read_bytes() == b""


def test_a_machine_with_no_clock_to_go_by_says_so_and_powers_off(image):
    """Its ACPI is of the reduced kind, with no timer, and QEMU's CPU does not state its rate."""
    with Machine(None, "-machine", "microvm,acpi=on", "-kernel", image, nic=None) as machine:
        assert "names no ACPI timer, and the CPU does not state" in machine.powered_off()


@pytest.mark.long
def test_freed_memory_goes_back_to_the_node(node, make_iso):
    with Machine(pages_iso(make_iso, node)) as machine:
        filled(machine, 2500)
        peak = node.held()
        command(machine, "unmap 0 0")
        wait_until(lambda: node.held() < peak - 6 * EXTENT)
        for line in ("map 1000 0", "fill 2 0", "check 2 0"):
            command(machine, line)
        assert machine.console().count("done\n") == 6


@pytest.mark.long
def test_the_console_is_a_terminal_and_the_clock_is_the_batterys(node, make_iso):
    script = 'echo ready; read line; echo "[$line]"; exec date -u +%F'
    iso = make_iso(node, "busybox", "sh", "-c", script, options=("--ip", "10.0.2.99/24"))
    with Machine(iso, "-rtc", "base=2031-02-03T04:05:06", nic="model=virtio-net-pci") as machine:
        machine.expect("ready")
        machine.type("hellp\x7fo\r")
        output = machine.powered_off()
    assert "at 10.0.2.99" in output
    assert output.endswith("[hello]\n2031-02-03\nfarseal: exit status 0\n")


@pytest.mark.long
@pytest.mark.longest
def test_without_xsave_cpuinfo_lists_nothing_that_needs_it(node, make_iso):
    with Machine(make_iso(node, "busybox", "cat", "/proc/cpuinfo"), cpu=f"{EMULATED_CPU},-xsave") as machine:
        output = machine.powered_off()
    assert output.endswith("exit status 0\n"), output
    assert {"sse2", "aes", "xsave", "avx", "avx2", "fma"} & set(output.split()) == {"sse2", "aes"}


@pytest.mark.long
def test_without_a_random_source_it_refuses_to_start(node, make_iso):
    with Machine(make_iso(node, "busybox", "true"), cpu=f"{EMULATED_CPU},-rdrand") as machine:
        machine.expect(STOP)
        assert "no random source" in machine.console()


@pytest.mark.long
def test_a_wrong_secret_is_refused(node, make_iso):
    with Machine(make_iso(node, "busybox", "true", secret="ff" * 16)) as machine:
        output = machine.powered_off()
    assert "authentication failed" in output
    assert output.endswith(STOP)


@pytest.mark.long
def test_without_a_nic_it_says_so(node, make_iso):
    with Machine(make_iso(node, "busybox", "true"), nic=None) as machine:
        assert "there is no virtio-net, e1000e or igb card" in machine.powered_off()


@pytest.mark.long
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        pytest.param(b"local=2m", b"local=2x", "command line, local takes a size", marks=pytest.mark.longest),
        pytest.param(b"local=2m", b"lokal=2m", "there is no option lokal", marks=pytest.mark.longest),
        (b"local=2m", b"local=2g", "does not fit"),
        (b"marker-one", b"marker-two", "the image is damaged"),
    ],
)
def test_a_changed_iso_is_refused_by_name(old, new, message, node, make_iso):
    iso = make_iso(node, "busybox", "echo", "marker-one")
    iso.write_bytes(iso.read_bytes().replace(old, new))
    with Machine(iso) as machine:
        output = machine.powered_off()
    assert message in output
    assert SECRET not in output


@pytest.mark.long
def test_a_broken_connection_is_resumed_and_an_altered_page_is_caught(node, make_iso):
    with Relay(node.port) as relay, Machine(pages_iso(make_iso, relay)) as machine:
        filled(machine)
        for only_data, commands in ((True, 3), (False, 5)):
            machine.type("fill 2 0\r")
            relay.cut(only_data)
            await_done(machine, commands)
            command(machine, "check 2 0")
        relay.alter = lambda data: data[:-1] + bytes([data[-1] ^ 1])
        machine.type("check 2 0\r")
        output = machine.powered_off()
    assert "integrity check failed" in output
    assert output.endswith(STOP)


@pytest.mark.long
@pytest.mark.longest
def test_a_chunk_whose_grant_was_lost_is_freed(node, make_iso):
    with Relay(node.port) as relay, Machine(pages_iso(make_iso, relay)) as machine:
        filled(machine, 2500)
        command(machine, "unmap 0 0")
        wait_until(lambda: node.held() <= 3 * EXTENT)
        command(machine, "map 2500 0")
        relay.muted_channels = [ALLOCATING_CHANNEL]
        machine.type("fill 2 0\r")
        for _ in range(4):
            before = relay.muted_pieces
            wait_until(lambda before=before: relay.muted_pieces > before)
            relay.cut()
        relay.muted_channels = ()
        relay.cut()
        await_done(machine, 5)
        for line in ("check 2 0", "unmap 0 0"):
            command(machine, line)
        assert machine.console().count("done\n") == 7
        wait_until(lambda: node.held() <= 3 * EXTENT, 20)


@pytest.mark.long
def test_a_silent_node_stops_the_program(node, make_iso):
    with Machine(pages_iso(make_iso, node, "--timeout", "10s")) as machine:
        filled(machine)
        node.freeze()
        machine.type("check 1 0\r")
        assert f"memory node tcp://{HOST}:{node.port} has been silent for 10000 ms" in machine.powered_off()


@pytest.mark.long
@pytest.mark.longest
def test_by_default_an_outage_is_announced_and_waited_out(node, make_iso):
    with Relay(node.port) as relay, Machine(pages_iso(make_iso, relay)) as machine:
        filled(machine)
        relay.refuse()
        machine.type("check 1 0\r")
        machine.expect("no other can stand in for it; waiting up to 60000 ms")
        time.sleep(5)
        relay.is_refusing = False
        machine.expect("no longer waiting for memory node")
        await_done(machine, 3)


@pytest.mark.long
def test_room_is_reserved_for_the_local_pages(node, make_iso):
    iso = make_iso(node, program("pages-unikernel"), options=("--local", "16M"))
    with Machine(iso) as machine:
        filled(machine, 4600)
        far, quarter_of_local = 4600 - 4096, 1020
        wait_until(lambda: node.held() >= (far + quarter_of_local) * 4112, 20)


@pytest.mark.long
def test_a_full_node_stops_the_program(make_iso, tmp_path):
    with (
        Node("4M", tenants=secret_file(tmp_path / "tenants", f"alice {SECRET}\n")) as small,
        Machine(pages_iso(make_iso, small)) as machine,
    ):
        machine.expect("local and the rest on")
        machine.type("map 3000 0 fill 1 0\r")
        assert "is full" in machine.powered_off()


@pytest.mark.long
@pytest.mark.longest
def test_the_rocksdb_iso_can_be_swept(node, make_iso, tmp_path):
    port = free_port(socket.SOCK_DGRAM)
    iso = make_iso(
        node, native.built("libexec/rocksdb-unikernel"), "--size", 16 << 20, options=("--local", "12M")
    )
    with Machine(iso, nic=f"model=e1000e,hostfwd=udp:127.0.0.1:{port}-:7000") as machine:
        machine.expect("listening on udp://10.0.2.15:7000")
        read_before = node.metric("tenant_read_bytes_total")
        sweep_rocksdb(port, [50, 100], tmp_path / "out")
    assert node.metric("tenant_read_bytes_total") > read_before
