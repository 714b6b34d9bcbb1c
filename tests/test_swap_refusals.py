"""What `farseal swap` refuses before it touches the kernel. None of this changes this machine's swap."""

import os
import re
import socket
import threading
from pathlib import Path

import pytest

from farseal.errors import FarsealError
from farseal.swap import device, local_nodes, needs, room, state
from farseal.units import GIB, MIB
from helpers import run_farseal
from memnodes import wait_until

UNIX_SOCKETS = Path("/proc/net/unix")
NODE = "--memnode=tcp://127.0.0.1:1"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--size=8M", "embedded node"),
        ("--size=8M --memnode=shm://", "embedded node"),
        (f"--size=8K {NODE}", "from 1M to 15T"),
        (f"--size=8M --priority=32768 {NODE}", "--priority"),
        (f"--size=8M --local=1M {NODE}", "--local"),
        (f"--size=8M --credential=/dev/stdin {NODE}", "--credential needs a file"),
        (NODE, "--size"),
    ],
)
def test_bad_options(words, cause):
    result = run_farseal("swap", "on", *words.split())
    assert result.returncode == 2
    assert cause in result.stderr.decode()


def test_each_lack_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "host", "5.15.0-91", "", "x86_64")))
    monkeypatch.setattr(needs, "NBD_MODULE", tmp_path / "absent")
    monkeypatch.setattr(needs, "_find", lambda name: None if name == "nbdkit" else "/bin/false")
    fixes = "\n".join(lack.fix for lack in needs.everything())
    for words in ("use sudo", "Linux 5.19", "CONFIG_BLK_DEV_NBD", "apt install nbdkit"):
        assert words in fixes


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Sets what /proc says, in MiB. nbd0 holds 100."""
    monkeypatch.setattr(device, "SWAPS", tmp_path / "swaps")
    monkeypatch.setattr(room, "MEMINFO", tmp_path / "meminfo")
    monkeypatch.setattr(room, "CGROUPS", tmp_path / "cgroup")

    def describe(available, cached=0, other_swap=0):
        room.MEMINFO.write_text(f"MemAvailable: {available << 10} kB\nSwapCached: {cached << 10} kB\n")
        device.SWAPS.write_text(
            f"Filename Type Size Used Priority\n/dev/nbd0 partition 204800 102400 1\n"
            f"/swap\\040file file {other_swap << 10} 0 -2\n"
        )

    return describe


def test_pages_need_room_in_ram_or_other_swap(machine):
    machine(available=66)
    assert room.shortage("nbd0") == "100 MiB is in swap, and this machine has room for 50 MiB"
    for relief in ({"cached": 50}, {"other_swap": 50}):
        machine(available=66, **relief)
        assert room.shortage("nbd0") is None


def test_pages_need_room_under_a_limit_of_cgroup_v1(machine):
    machine(available=1000)
    (group := room.CGROUPS / "memory/db").mkdir(parents=True)
    (group / "memory.stat").write_text(f"total_rss {MIB}\ntotal_shmem {MIB}\ntotal_swap {9 * MIB}\n")
    (group / "memory.limit_in_bytes").write_text(f"{10 * MIB}\n")
    assert "the cgroup /db has 9 MiB in swap" in room.shortage("nbd0")
    (group / "memory.limit_in_bytes").write_text(f"{11 * MIB}\n")
    assert room.shortage("nbd0") is None


def test_the_server_needs_room_for_its_tables(machine):
    machine(available=200)
    room.check_for_server(8 * GIB)
    with pytest.raises(FarsealError, match="100 GiB of swap locks about"):
        room.check_for_server(100 * GIB)


def test_a_tunnel_on_this_machine_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as tunnel:
        swap = state.State(MIB, [f"tcp://127.0.0.1:{tunnel.getsockname()[1]}"], False, 1, None)
        with pytest.raises(FarsealError, match="could deadlock: it is a tunnel"):
            local_nodes.lock_all(swap)


def test_a_node_starts_though_its_last_name_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as port, socket.socket(socket.AF_UNIX) as other:
        number = port.getsockname()[1]

        def names():
            return set(
                re.findall(rf"@(farseal-memnode-swap.* {number} .*)", UNIX_SOCKETS.read_text("latin-1"))
            )

        with local_nodes.answering(f"tcp://127.0.0.1:{number}", 0, False):
            [last] = names()
        wait_until(lambda: not names())
        other.bind(f"\0{last}")
        with local_nodes.answering(f"tcp://127.0.0.1:{number}", 0, False):
            assert len(names()) == 2


def test_a_refusal_names_its_process_and_cannot_drive_the_terminal():
    with socket.create_server(("127.0.0.1", 0)) as port, socket.socket(socket.AF_UNIX) as node:
        number = port.getsockname()[1]
        node.bind(f"\0farseal-memnode-swap-1 tcp 127.0.0.1 {number} 0 test")
        node.listen()

        def refuse():
            with node.accept()[0] as caller:
                caller.sendall(b'{"refusal": "\\u001b[2J"}\n')

        threading.Thread(target=refuse, daemon=True).start()
        with pytest.raises(FarsealError, match=rf"process {os.getpid()}, user {os.geteuid()}.*: \?\[2J$"):
            local_nodes.lock_all(state.State(MIB, [f"tcp://127.0.0.1:{number}"], False, 1, None))


@pytest.mark.parametrize("text", ["", "[]", '{"format": 2}', '{"format": 1}'])
def test_damaged_state_is_named(monkeypatch, tmp_path, text):
    monkeypatch.setattr(state, "_STATE", tmp_path / "state.json")
    (tmp_path / "state.json").write_text(text)
    with pytest.raises(FarsealError, match=r"state\.json cannot be read"):
        state.load()
