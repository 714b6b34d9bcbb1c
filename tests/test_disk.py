"""`farseal disk`, through QEMU's and libnbd's clients."""

import contextlib
import json
import os
import random
import re
import select
import signal
import socket
import stat
import subprocess

import pytest

import linux_guest
from farseal import jobs, native
from farseal.guests.qemu import QEMU
from farseal.units import GIB, MIB
from helpers import PAGE, SLOT, run_farseal
from in_process import usage_error
from memnodes import EXTENT, REPLICAS_TIMEOUT, Node, Process, nodes, wait_until, wait_until_protected


@pytest.fixture(autouse=True)
def clients(tmp_path, monkeypatch):
    linux_guest.require(**{"nbdkit": "nbdkit", "qemu-io": "qemu-utils", "nbdcopy": "libnbd-bin"})
    native.built("lib/nbdkit-farseal-plugin.so")
    monkeypatch.chdir(tmp_path)


class Disk(Process):
    def __init__(self, *options, on=(), size="8M", path="disk.sock", prefix=()):
        nodes = [f"--memnode={node.url}" for node in on]
        if len(on) > 1:
            nodes += ["--replicas=2", f"--timeout={REPLICAS_TIMEOUT}s"]
        command = [native.built("bin/farseal"), "disk", "--size", size, "--socket", path]
        super().__init__([*command, *nodes, *options], prefix)
        self.greeting = self.read_line()
        found = re.match(r"listening on (\S+) with", self.greeting)
        assert found, self.errors()
        self.uri = found[1]

    def output_of(self, *commands):
        argv = ["qemu-io", "-f", "raw", "-d", "unmap", *(f"--cmd={each}" for each in commands), self.uri]
        result = subprocess.run(argv, capture_output=True, text=True, timeout=120, check=False)
        return result.stdout + result.stderr

    def do(self, *commands):
        output = self.output_of(*commands)
        assert "failed" not in output, output + self.errors()
        assert output.count(" ops; ") == len(commands), output

    def store(self, data):
        subprocess.run(["nbdcopy", "-", self.uri], input=data, check=True, timeout=120)

    def contents(self):
        return subprocess.check_output(["nbdcopy", self.uri, "-"], timeout=120)

    def counter(self, name):
        return jobs.read(self.process.pid)["counters"][name]

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)


@contextlib.contextmanager
def frozen_pool(node, name):
    node.freeze()
    with open(name, "r+b", buffering=0) as pool:
        yield pool
    node.thaw()


def first_slots(pool):
    """Where each extent that is in use begins."""
    return [at for at in range(0, 15 * EXTENT, EXTENT) if any(os.pread(pool.fileno(), SLOT, at))]


@pytest.mark.parametrize("cipher", ["xts-crc64", "aes-gcm"])
def test_a_node_holds_no_plaintext_and_gets_its_memory_back(cipher):
    text = b"a secret sentence. " * 100_000
    data = text + random.Random(1).randbytes(4 * MIB + 1)
    with Node("16M", backing="pool") as node, Disk(f"--cipher={cipher}", "--stats=s.json", on=[node]) as disk:
        assert "last only as long as this process" in disk.greeting
        assert stat.S_IMODE(os.stat("disk.sock").st_mode) == 0o600
        disk.store(data)
        assert disk.contents() == data.ljust(8 * MIB, b"\0")
        with open("pool", "rb") as pool:
            assert b"secret" not in pool.read()
        assert node.held() >= 6 * EXTENT

        disk.do("discard 0 5M", "read -P 0 0 5M")
        assert disk.contents()[5 * MIB : len(data)] == data[5 * MIB :]
        wait_until(lambda: node.held() <= 2 * EXTENT)
        runs = json.loads(subprocess.check_output(["nbdinfo", "--map", "--json", disk.uri]))
        written = -(-len(data) // PAGE) * PAGE - 5 * MIB
        assert [(run["offset"], run["length"]) for run in runs if run["type"] == 0] == [(5 * MIB, written)]

        assert disk.stop() == 0
        assert disk.errors() == "farseal: stopping; the disk's contents are gone\n"
        assert node.held() == 0
        assert not os.path.exists("disk.sock")
        with open("s.json") as stats:
            assert json.load(stats)["touched_bytes"] == written


def test_a_map_takes_the_longest_requests_that_nbd_allows():
    with Disk(size="16G") as disk:
        disk.do("write -P 1 9G 4k")
        runs = json.loads(subprocess.check_output(["nbdinfo", "--map", "--json", disk.uri]))
        assert [(run["offset"], run["length"]) for run in runs if run["type"] == 0] == [(9 * GIB, PAGE)]
        disk.do("read -P 1 9G 4k")


def test_the_embedded_node_says_that_it_saves_nothing_and_a_discard_frees_its_ram():
    def resident():
        with open(f"/proc/{disk.process.pid}/statm") as sizes:
            return int(sizes.read().split()[1]) * PAGE

    with Disk(size="64M") as disk:
        assert "stay in this machine's RAM" in disk.greeting
        disk.do(*(f"write -P 5 {at}M 1M" for at in range(64)))
        before = resident()
        disk.do("discard 1M 63M", "read -P 5 0 1M", "read -P 0 1M 1M")
        assert resident() < before - 40 * MIB


@pytest.mark.parametrize("damage", ["altered", "swapped", "rolled back"])
def test_a_bad_block_is_an_error_with_a_message_and_spoils_no_other(damage):
    with Node("16M", backing="pool") as node, Disk(on=[node]) as disk:
        disk.do("write -P 1 0 16k")
        with frozen_pool(node, "pool") as pool:
            [start] = first_slots(pool)
            older = os.pread(pool.fileno(), SLOT, start + SLOT)
        disk.do("write -P 2 4k 4k")
        with frozen_pool(node, "pool") as pool:
            bad = {
                "altered": b"spoilt",
                "swapped": os.pread(pool.fileno(), SLOT, start),
                "rolled back": older,
            }
            os.pwrite(pool.fileno(), bad[damage], start + SLOT)

        for command in ("read 4k 4k", "read 0 16k", "write 5000 10", "read 4k 512"):
            assert "failed: Input/output error" in disk.output_of(command)
        message = "cannot read the block at byte 4096: integrity check failed: memory node " + node.url
        assert disk.errors().count(message) == disk.counter("io_errors") == 4
        disk.do("read -P 1 0 4k", "read -P 1 8k 8k", "write -P 3 4k 4k", "read -P 3 4k 4k")


def test_a_second_replica_outlives_a_spoilt_node_and_then_a_killed_one():
    data = random.Random(2).randbytes(8 * MIB)
    with Node("16M", backing="pool") as spoilt, Node("16M") as killed, Disk(on=[spoilt, killed]) as disk:
        disk.store(data)
        wait_until_protected(disk.counter)
        with frozen_pool(spoilt, "pool") as pool:
            for start in first_slots(pool):
                os.pwrite(pool.fileno(), b"spoilt", start + 100)
        assert disk.contents() == data
        wait_until(lambda: disk.counter("repaired_pages") == 9)
        wait_until_protected(disk.counter)
        killed.kill()
        assert disk.contents() == data
        disk.store(data[::-1])
        assert disk.contents() == data[::-1]
        assert disk.counter("io_errors") == 0


def test_an_outage_gives_errors_and_the_disk_goes_on_when_the_node_returns():
    with Node("16M") as node, Disk("--timeout=2s", on=[node]) as disk:
        disk.do("write -P 1 0 16k")
        node.freeze()
        output = disk.output_of("read 0 4k", "write -P 2 4k 4k", *["read 8k 4k"] * 200)
        assert output.count("failed: Input/output error") == 202
        assert f"byte 0: no copy of some far memory is left: memory node {node.url}" in disk.errors()
        assert disk.errors().count("I/O error") < 100
        node.thaw()
        wait_until(lambda: "failed" not in disk.output_of("read 0 4k"))
        disk.do("read -P 1 0 4k", "read -P 1 8k 8k")
        assert "failed: Input/output error" in disk.output_of("read 4k 4k")
        disk.do("write -P 3 4k 4k", "read -P 3 4k 4k")


def test_a_write_that_finds_no_room_fails_and_changes_nothing():
    with Node("10M") as node, Disk("--timeout=2s", on=[node]) as disk, Disk(on=[node], path="other") as other:
        other.do("write 0 8M")
        output = disk.output_of("write -P 1 0 4k", "write -P 1 5M 4k", "write -P 1 6M 4k")
        assert "failed: No space left on device" in output
        assert f"there is no room for more far memory: memory node {node.url}" in disk.errors()
        disk.do("read -P 0 6M 4k")
        assert other.stop() == 0
        wait_until(lambda: "failed" not in disk.output_of("write -P 4 6M 4k"))
        disk.do("read -P 4 6M 4k")


def test_a_drain_moves_the_disk():
    data = random.Random(3).randbytes(8 * MIB)
    with nodes(2, size="16M") as (first, second), Disk(f"--memnode={second.url}", on=[first]) as disk:
        disk.store(data)
        assert run_farseal("drain", first.url).returncode == 0
        assert disk.contents() == data


def test_the_uri_quotes_the_sockets_path():
    with Disk(path="a b?&=%.sock", size="4K") as disk:
        assert disk.contents() == bytes(PAGE)


def test_qemu_boots_from_it():
    # Writes 0x21 to QEMU's exit port, for status 0x43.
    sector = bytes.fromhex("b021e6f4").ljust(510, b"\0") + b"\x55\xaa"
    # QEMU 10 refuses a URI whose path has every odd character, though libnbd takes it.
    with Disk(path="a b.sock") as disk:
        disk.store(sector)
        argv = [QEMU, "-nodefaults", "-display", "none", "-device", "isa-debug-exit,iobase=0xf4"]
        argv += ["-drive", f"file={disk.uri},format=raw,if=virtio"]
        assert subprocess.run(argv, timeout=120, check=False).returncode == 0x43


def test_a_signal_stops_it_beside_an_idle_client_unless_it_was_ignored():
    with Disk(prefix=["nohup"]) as disk, socket.socket(socket.AF_UNIX) as client:
        client.connect("disk.sock")
        assert client.recv(8) == b"NBDMAGIC"
        disk.process.send_signal(signal.SIGHUP)
        disk.do("write 0 4k")
        disk.process.send_signal(signal.SIGINT)
        assert disk.process.wait(60) == 0


def test_it_outlives_the_script_that_started_it():
    script = (
        '"$0" disk --size 1M --socket disk.sock >ready & echo $!; until [ -s ready ]; do sleep 0.05; done'
    )
    argv = ["sh", "-c", script, native.built("bin/farseal")]
    server = os.pidfd_open(int(subprocess.check_output(argv, stderr=subprocess.DEVNULL, timeout=120)))
    try:
        assert not select.select([server], [], [], 0.3)[0]
        assert subprocess.check_output(["nbdinfo", "--size", "nbd+unix:///?socket=disk.sock"]) == b"1048576\n"
    finally:
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(server, signal.SIGKILL)
        os.close(server)


@pytest.mark.parametrize(("path", "redirection"), [("/dev/stdout", ""), ("/dev/fd/3", "3>&1")])
def test_an_option_can_name_a_descriptor_that_nbdkit_replaces(path, redirection):
    with Disk(f"--stats={path}", prefix=["sh", "-c", f'exec "$@" {redirection}', "sh"]) as disk:
        disk.do("write 0 4k")
        assert disk.stop() == 0
        assert json.load(disk.process.stdout)["touched_bytes"] == PAGE


def refusal(*words):
    result = run_farseal("disk", "--size=8M", "--socket=disk.sock", *words)
    assert (result.returncode, result.stdout) == (1, b"")
    [line] = result.stderr.decode().splitlines()
    return line


def test_only_a_dead_servers_socket_is_replaced(tmp_path):
    (tmp_path / "disk.sock").write_text("mine")
    assert "is not a socket" in refusal()
    assert (tmp_path / "disk.sock").read_text() == "mine"
    (tmp_path / "disk.sock").unlink()
    with Disk() as disk:
        assert "is in use" in refusal()
        disk.do("write -P 1 0 4k")
    with Disk() as disk:
        disk.do("read -P 0 0 4k")


def test_what_cannot_work_is_refused_and_leaves_no_socket():
    with Node("8M") as node:
        assert "have room for 8 MiB, and this size needs 9 MiB" in refusal(f"--memnode={node.url}")
    assert node.url in refusal(f"--memnode={node.url}", "--timeout=1s")
    assert "real NIC" in refusal("--crypto=rnic")
    assert "No such file or directory" in refusal("--socket=absent/disk.sock")
    assert "at most 107 bytes" in refusal("--socket=" + "x" * 108)
    assert os.listdir() == []
    assert "multiple of 4K" in usage_error("disk", "--size=1000000", "--socket=s")
    assert "is not for `disk`" in usage_error("disk", "--size=1M", "--socket=s", "--local=1M")
