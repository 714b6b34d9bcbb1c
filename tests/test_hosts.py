"""The hosts on which a sweep starts a server that has sockets of its own."""

import contextlib
import json
import os
import signal
import socket
import sys
from pathlib import Path

import pytest

from farseal.errors import FarsealError
from farseal.guests import debian_kernel
from farseal.measuring.hosts import (
    NETWORK_HOSTS,
    ServerProgram,
    check_options,
    free_port,
    hosted,
    options_for,
    socket_tables,
)
from farseal.measuring.hosts import server as server_module
from farseal.measuring.hosts.cores import share
from farseal.measuring.hosts.output import Output
from farseal.measuring.hosts.under_run import family
from farseal.measuring.subject import Setup
from farseal.paging import Paging
from farseal.units import MIB
from hosted_servers import HOSTS, MARK, ask, listening, program, require
from memnodes import Process, wait_until
from running import needs_privilege

PAGES = 6000  # three times what is local


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def started_by_us():
    return {pid for pid in family(os.getpid())[1:] if is_running(pid)}


@pytest.mark.parametrize("host", HOSTS)
def test_a_server_is_paged_quietly_and_ends_with_the_block(host, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(server_module, "_NOTICE_SECONDS", 1000)  # a busy machine boots Linux slowly
    Path("note.txt").write_text("noted")
    words = ["it's", "$HOME; {x}", "", "é\n"]
    ours = program(host, "tcp", *words, files=["note.txt"], env=["GREETING=a 'b' $c"])
    before, cores = started_by_us(), os.sched_getaffinity(0)
    with listening(host, ours, stats=Path("stats.json")) as server:
        assert ask(server, "given") == repr((words, "a 'b' $c", "noted"))
        ask(server, f"fill {PAGES}")
        assert ask(server, "right") == str(PAGES)
        counters, facts = server.counters(), server.facts()
        assert min(counters["fetches"], counters["writebacks"]) > PAGES / 2
        assert (facts.host, facts.local_bytes) == (host, 8 * MIB)
        tables = "".join(f"tcp:{row}" for row in Path("/proc/net/tcp").read_text().splitlines(True))
        bound = socket_tables.listeners(tables).values()
        assert [port.address for port in bound if port.number == server.address.port] == ["127.0.0.1"]
        if len(cores) > 1:
            assert not any(
                os.sched_getaffinity(pid) & os.sched_getaffinity(0) for pid in started_by_us() - before
            )
    assert started_by_us() <= before
    assert os.sched_getaffinity(0) == cores
    assert json.loads(Path("stats.json").read_text())["writebacks"] >= counters["writebacks"]
    assert sorted(os.listdir()) == ["note.txt", "stats.json"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("host", HOSTS)
def test_a_udp_server_answers_its_first_datagram_and_its_end_is_reported(host):
    with listening(host, program(host, "udp")) as server:
        assert ask(server, "right") == "0"
        with server.address.connect() as link:
            link.send(b"fail 3")
        with pytest.raises(FarsealError, match=r"ended with status 3.*:\n  starting\n  last \?\[2Jwords$"):
            server.wait_until(lambda: False)


@needs_privilege
def test_a_servers_children_end_when_it_does():
    with listening("run") as server:
        orphan = int(ask(server, "fork"))
        ask(server, "fail 0")
        wait_until(lambda: not is_running(orphan))


@pytest.mark.parametrize("host", HOSTS)
def test_nothing_outlives_a_sweep_that_is_killed(host, tmp_path):
    require(host)
    script = f"""
import sys; sys.path[:] = {sys.path!r}
from hosted_servers import ask, listening
with listening({host!r}) as server:
    print({host == "run"} and ask(server, "fork"), flush=True)
    input()
"""
    with Process([sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(tmp_path)}) as sweep:
        assert sweep.process.stdout.readline(), sweep.errors()
        processes = family(sweep.process.pid)
        assert len(processes) > 1
        sweep.process.send_signal(signal.SIGKILL)
        wait_until(lambda: not any(map(is_running, processes)))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("transport", ["tcp", "udp"])
def test_a_port_that_is_taken_is_refused(transport):
    with socket.socket(type=socket.SOCK_STREAM if transport == "tcp" else socket.SOCK_DGRAM) as other:
        other.bind(("127.0.0.1", 0))
        ours = program("run", transport, port=other.getsockname()[1])
        with pytest.raises(FarsealError, match="the port is in use"), listening("run", ours):
            pass


@needs_privilege
def test_another_programs_listener_is_not_taken_for_the_server(monkeypatch, capsys):
    monkeypatch.setattr(server_module, "_NOTICE_SECONDS", 0)
    port = free_port("tcp")
    with (
        hosted(Setup("run", Paging()), ServerProgram(["sleep", "300"], "tcp", port), None) as server,
        socket.create_server(("127.0.0.1", port)),
        pytest.raises(FarsealError, match=f"sleep does not listen on tcp 127.0.0.1:{port}$"),
    ):
        server.wait_until(lambda: True, patience_seconds=0.3)
    assert "still waiting" in capsys.readouterr().err


def test_a_guests_server_on_its_own_loopback_is_told_where_to_listen(monkeypatch):
    monkeypatch.setattr(server_module, "_NOTICE_SECONDS", 0)
    ours = program("unikernel", ip="127.0.0.1", port=7000)
    complaint = "does not listen on tcp 0.0.0.0:7000, but on tcp 127.0.0.1:7000"
    with pytest.raises(FarsealError, match=complaint), listening("unikernel", ours):
        pass


@pytest.mark.parametrize("host", NETWORK_HOSTS)
def test_a_missing_program_is_named(host):
    with (
        pytest.raises(FarsealError, match="no-such-server is not in PATH"),
        hosted(Setup(host, Paging()), ServerProgram(["no-such-server"], "tcp", 7000), None),
    ):
        pass


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can drop a capability from its bounding set")
def test_a_missing_privilege_gets_the_supervisors_own_message():
    script = (
        f"import sys; sys.path[:] = {sys.path!r}; import hosted_servers as s; s.listening('run').__enter__()"
    )
    with Process([sys.executable, "-c", script], ["setpriv", "--bounding-set=-sys_ptrace"]) as sweep:
        sweep.process.wait(60)
        message = sweep.errors().rpartition("FarsealError: ")[2]
    assert "CAP_SYS_PTRACE" in message
    assert "ended with status" not in message


def test_a_missing_package_is_named(monkeypatch, tmp_path):
    require("linux-swap")
    monkeypatch.setattr(debian_kernel, "SYSTEM_PATH", str(tmp_path))
    with (
        pytest.raises(FarsealError, match="is missing: install qemu-system-x86"),
        hosted(Setup("linux-swap", Paging()), ServerProgram(["sleep", "1"], "tcp", 7000), None),
    ):
        pass


@pytest.mark.parametrize(
    ("host", "given", "named"),
    [
        ("linux-swap", {"fetch": "yield"}, "--fetch"),
        ("linux-swap", {"crypto": "aesni"}, "--crypto"),
        ("linux-swap", {"memnodes": ["tcp://127.0.0.1:1"]}, "--memnode"),
        ("linux-swap", {"prefetch": "trend"}, "--prefetch trend"),
        ("run", {"workers": 2}, "--workers"),
    ],
)
def test_an_option_for_other_hosts_is_refused_alone_and_dropped_beside_them(host, given, named):
    paging = Paging(8 * MIB, **given)
    with pytest.raises(FarsealError, match=named):
        check_options(host, paging)
    assert options_for("unikernel", paging) == paging
    assert options_for(host, paging) == options_for(host, Paging(8 * MIB))
    check_options(host, options_for(host, paging))


@pytest.mark.parametrize("workers", [1, 2, 8])
@pytest.mark.parametrize("count", [1, 2, 3, 4, 10, 64])
def test_the_generator_and_the_server_share_no_core(count, workers):
    cores = share(range(count), workers, None)
    assert all(cores)
    assert count == 1 or set(cores.generator).isdisjoint(cores.server + cores.all_but_generator)
    assert count == 1 or set(cores.rnic).isdisjoint(cores.server)
    assert count < workers + 2 or set(cores.rnic).isdisjoint(cores.generator)
    assert len(cores.server) >= min(workers, count - 1)


def test_a_talkative_server_does_not_fill_memory():
    with Output() as output:
        os.write(output.descriptor, b"a line\n" * MIB + b"the end\n")
        output.trim()
        assert os.fstat(output.descriptor).st_blocks * 512 <= 4 * MIB
        assert output.text().endswith("a line\nthe end\n")


@pytest.mark.long
def test_linux_swaps_only_ciphertext_and_its_oom_kill_is_reported():
    with listening("linux-swap", memnode_bytes=48 * MIB) as server:
        ask(server, f"fill {PAGES}")
        disk = os.pread(server.guest.disk, 48 * MIB, 0)
        assert sum(any(disk[at : at + 16]) for at in range(0, len(disk), 4096)) > PAGES / 2
        assert MARK not in disk
        assert (
            int(server.ask(f"dd if=/dev/dm-0 bs=1M count=8 | tr '0' '\\n' | grep -c '{MARK.decode()}'")) > 0
        )

        charged = dict(map(str.split, server.ask("cat /sys/fs/cgroup/capped/memory.stat").splitlines()))
        assert 4 * MIB < int(charged["anon"]) <= 8 * MIB
        assert int(charged["file"]) == int(charged["workingset_refault_file"]) == 0

        with contextlib.suppress(ConnectionError):
            ask(server, f"fill {4 * PAGES}")
        with pytest.raises(
            FarsealError, match=r"OOM killer ended python.*8 MiB of memory and 48 MiB of swap"
        ):
            server.wait_until(lambda: False)
