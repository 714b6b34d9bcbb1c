"""`farseal swap` as an operator meets it, in a Linux guest whose nodes are on this machine."""

import contextlib
import operator
import re
import signal
import tempfile
from pathlib import Path

import pytest

import linux_guest
import swapping
from farseal.units import MIB
from memnodes import REPLICAS_TIMEOUT, Node, nodes, wait_until
from swapping import PATIENCE, Holder, farseal, figures, in_cgroup, node_options, swap, swap_on

pytestmark = [pytest.mark.alone, pytest.mark.long, pytest.mark.timeout(1200)]

IO_FLUSHER = 0x80000
DIED_OF_SIGBUS = 128 + signal.SIGBUS


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    with swapping.booted(tmp_path_factory.mktemp("guest")) as booted:
        yield booted


def kernel_log_has(guest, pattern):
    guest.wait_until(lambda: re.search(pattern, guest.shell("dmesg", PATIENCE)), pattern, PATIENCE)


def assert_fit_for_swap(guest, pid):
    """The process is locked, and neither reclaim nor the OOM killer can stop it."""
    stats = guest.shell(f"cat /proc/{pid}/task/*/stat").splitlines()
    assert len(stats) > 1
    assert all(int(line.rpartition(")")[2].split()[6]) & IO_FLUSHER for line in stats)
    assert guest.shell(f"cat /proc/{pid}/oom_score_adj") == "-1000\n"
    memory = figures(guest, f"/proc/{pid}/status")
    assert memory["VmSize"] - memory["VmLck"] < MIB  # the kernel's own few pages
    return memory["VmRSS"]


def test_a_life_from_on_to_off(guest):
    linux_guest.require(gdb="gdb")
    caller = in_cgroup(guest, "caller", "64M")
    with Node("72M") as node:
        options = ("--size=64M", "--priority=7", "--metrics=9711", *node_options(node))
        with swap_on(guest, *options, prefix=caller) as server:
            assert guest.shell("tail -n +2 /proc/swaps").split() == [
                "/dev/nbd0",
                "partition",
                "65532",
                "0",
                "7",
            ]
            assert assert_fit_for_swap(guest, server) < 90 * MIB
            assert guest.shell(f"cat {swapping.CGROUPS}/caller/cgroup.procs") == ""
            assert guest.shell("cat /sys/power/disk") == "[disabled]\n"
            assert "already on, at /dev/nbd0" in swap(guest, "on", *options[::3], status=1).stderr

            with Holder(guest, 16, "shared", in_cgroup(guest, "small", "32M")) as holder:
                holder.swap_out(1)
                assert node.held() >= 16 * MIB
                names = ("TERM", "INT", "HUP", "QUIT")
                guest.shell("; ".join(f"kill -{name} {server}" for name in names))
                for name in names:
                    kernel_log_has(
                        guest, f"farseal: SIG{name} from process [0-9]+ does not stop the swap server"
                    )

                pid = holder.process.pid
                start = guest.shell(f"grep -m 1 /dev/zero /proc/{pid}/maps").partition("-")[0]
                look = ["gdb", "-nx", "-batch", "--readnever", "-iex", "set auto-solib-add off", "-p", pid]
                debugger = guest.run([*look, "-ex", f"x/s 0x{start} + 4096 * 1234"], timeout=PATIENCE)
                assert "page 0001234 generation 0000001" in debugger.stdout, str(debugger)

                guest.shell(f"echo 12M >{swapping.CGROUPS}/small/memory.max")
                refusal = swap(guest, "off", status=1).stderr
                assert "swap stays on: the cgroup /small has" in refusal
                guest.shell(f"echo max >{swapping.CGROUPS}/small/memory.max")
                holder.do("check", 1)

                facts = swapping.status(guest)
                assert (facts["state"], facts["server"], facts["counters"]["io_errors"]) == ("on", server, 0)
                assert facts["counters"]["fetches"] >= 16 * 256
                page = guest.shell(f"busybox wget -qO- {facts['metrics']}", PATIENCE)
                assert float(re.search(r"^farseal_writebacks\S* (\S+)", page, re.M)[1]) >= 16 * 256
                holder.swap_out(2)
                held = node.held()
            # Linux keeps a few runs of swap in hand for each CPU.
            wait_until(lambda: node.held() <= held - 4 * MIB, PATIENCE, "freed swap was not discarded")

            survivor = Holder(guest, 4, prefix=in_cgroup(guest, "survivor", "max"))
            survivor.swap_out(3)
        with survivor:
            survivor.do("check", 3)
        wait_until(lambda: node.held() == 0, 30, "the node did not get its memory back")


@pytest.mark.longest
def test_a_node_is_killed_with_two_replicas(guest):
    with (
        nodes(2, size="40M") as both,
        swap_on(guest, "--size=32M", "--replicas=2", f"--timeout={REPLICAS_TIMEOUT}s", *node_options(*both)),
        Holder(guest, 8, prefix=in_cgroup(guest, "replicated", "max")) as holder,
    ):
        holder.swap_out(1)
        wait_until(lambda: swapping.status(guest)["counters"]["unprotected_bytes"] == 0, PATIENCE)
        both[0].kill()
        holder.do("check", 1)
        holder.swap_out(2)
        holder.do("check", 2)
        kernel_log_has(guest, rf"farseal: .*:{both[0].port}")
        assert re.search(r"health .*short of copies", swap(guest, "status").stdout)


def test_a_rolled_back_node_stops_the_program(guest, tmp_path):
    """One program meets the bad pages in swap, and the others after swapoff has failed to read them."""
    prefix = in_cgroup(guest, "victims", "max")
    with Node("40M", backing=tmp_path / "pool") as node, contextlib.ExitStack() as stack:
        with swap_on(guest, "--size=32M", *node_options(node)):
            kinds = ("private", "shared") * 2
            holders = [stack.enter_context(Holder(guest, 1, kind, prefix)) for kind in kinds]
            for holder in holders:
                holder.do("fill", 1)
                holder.do("out")
            holders[0].drop_swap_cache("/victims")
            earlier = (tmp_path / "pool").read_bytes()
            for holder in holders:
                holder.do("fill", 2)
            for holder in holders:
                holder.do("out")
            holders[0].drop_swap_cache("/victims")
            with (tmp_path / "pool").open("r+b") as pool:
                pool.write(earlier)

            assert [holder.attempt("check", 2) for holder in holders[:2]] == [DIED_OF_SIGBUS] * 2
            kernel_log_has(guest, rf"farseal: I/O error: .*integrity.*:{node.port}")
        assert [holder.attempt("check", 2) for holder in holders[2:]] == [DIED_OF_SIGBUS] * 2


@pytest.mark.longest
def test_swap_stays_on_during_an_outage(guest):
    with (
        Node("40M") as node,
        swap_on(guest, "--size=32M", *node_options(node)),
        Holder(guest, 1, prefix=in_cgroup(guest, "waiting", "max")) as holder,
    ):
        holder.swap_out(1)
        node.freeze()
        try:
            noticed = operator.itemgetter("absent_nodes", "unprotected_bytes")
            wait_until(lambda: all(noticed(swapping.status(guest)["counters"])), PATIENCE)
            assert "swap stays on: its pages cannot all come back" in swap(guest, "off", status=1).stderr
        finally:
            node.thaw()
        swap(guest, "off", f"--wait={PATIENCE}s")
        holder.do("check", 1)


def off_as_an_outage_begins(guest, begin):
    """`swap off` finds all well, and then its swapoff meets the outage."""
    tools = Path(tempfile.mkdtemp(dir=guest.shared))
    (tools / "swapoff").write_text(
        f"#!/bin/sh\ntouch {tools}/reached; until [ -e {tools}/go ]; do sleep 0.1; done\n"
        'exec /sbin/swapoff "$@"\n'
    )
    (tools / "swapoff").chmod(0o755)
    with guest.start(farseal("swap", "off"), {"PATH": f"{tools}:/usr/bin"}) as command:
        guest.wait_until((tools / "reached").exists, command, PATIENCE)
        begin()
        (tools / "go").touch()
        assert command.wait(PATIENCE) == 1
        assert "swap stays on: its pages have stopped coming back" in command.stderr


@pytest.mark.parametrize("kind", ["private", pytest.param("shared", marks=pytest.mark.longest)])
def test_a_swapoff_outlasts_an_outage(guest, kind):
    with (
        Node("40M") as node,
        Holder(guest, 1, kind, in_cgroup(guest, f"outlasting-{kind}", "max")) as holder,
    ):
        with swap_on(guest, "--size=32M", "--timeout=3s", *node_options(node)):
            holder.swap_out(1)
            try:
                off_as_an_outage_begins(guest, node.freeze)
                kernel_log_has(guest, rf"farseal: warning: swapoff waits for pages.*:{node.port}")
            finally:
                node.thaw()
            swap(guest, "off", f"--wait={PATIENCE}s")
        holder.do("check", 1)


@pytest.mark.longest
def test_force_gives_up_what_an_operators_own_swapoff_waits_for(guest):
    with (
        Node("40M") as node,
        Holder(guest, 1, prefix=in_cgroup(guest, "forced", "max")) as holder,
        swap_on(guest, "--size=32M", "--timeout=3s", *node_options(node)),
    ):
        holder.swap_out(1)
        node.kill()
        with guest.start(["/sbin/swapoff", "/dev/nbd0"]) as swapoff:
            kernel_log_has(guest, "farseal: warning: swapoff waits for pages")
            assert "swap stays on" in swap(guest, "off", status=1).stderr
            assert swapping.status(guest)["counters"]["io_errors"] == 0
            guest.shell(f"cd {swapping.CGROUPS}/forced; echo $(($(cat memory.current) + 400000)) >memory.max")
            swap(guest, "off", "--force")  # though the pages would have no room
            assert swapoff.wait(PATIENCE) == 0
        assert holder.attempt("check", 1) == DIED_OF_SIGBUS


@pytest.mark.longest
def test_a_page_that_cannot_be_written_stays_in_memory(guest):
    with (
        Node("40M") as node,
        swap_on(guest, "--size=32M", "--timeout=2s", *node_options(node)),
        Holder(guest, 1) as holder,
    ):
        holder.do("fill", 1)
        node.kill()
        holder.do("out")
        kernel_log_has(guest, rf"farseal: I/O error: cannot write .*:{node.port}")
        kernel_log_has(guest, "Write-error on swap-device")
        holder.do("out")
        holder.do("check", 1)
        swap(guest, "off", "--force")
        holder.do("check", 1)


@pytest.mark.longest
def test_a_connection_that_the_kernel_ends_is_reported(guest):
    with Node("40M") as node, swap_on(guest, "--size=32M", *node_options(node)):
        guest.shell("nbd-client -d /dev/nbd0")
        kernel_log_has(guest, "(?s)farseal: the kernel has ended its connection.*the pages in swap are lost")
        assert "the pages in swap are lost" in swap(guest, "status", status=1).stderr


def test_a_killed_server_is_reported_and_cleared_up(guest):
    with (
        Node("40M") as node,
        Holder(guest, 1, prefix=in_cgroup(guest, "orphan", "max")) as holder,
        swap_on(guest, "--size=32M", *node_options(node)) as server,
    ):
        holder.swap_out(1)
        guest.shell(f"kill -STOP {server}")
        holder.process.write("check 1\n")
        a_read_waits = "until grep -qv '^ *0 ' /sys/block/nbd0/inflight; do sleep 0.1; done"
        guest.shell(f"{a_read_waits}; kill -KILL {server}", PATIENCE)
        assert holder.process.wait(PATIENCE) == DIED_OF_SIGBUS
        kernel_log_has(guest, "farseal: the swap server has died")
        assert "the server has died" in swap(guest, "status", status=1).stderr


@pytest.mark.longest
def test_a_start_that_fails_leaves_nothing(guest):
    with Node("16M") as node:
        options = node_options(node)
        refusal = swap(guest, "on", "--size=32M", *options, status=1).stderr
        assert re.fullmatch(r"farseal: the memory nodes have room for 1\d MiB, .* needs 33 MiB\n", refusal)
        swapping.assert_nothing_is_left(guest)

        # This mkswap holds the command up at its last steps.
        tools = guest.shared / "tools"
        tools.mkdir()
        (tools / "mkswap").write_text(f"#!/bin/sh\ntouch {tools}/reached\nexec sleep 1000\n")
        (tools / "mkswap").chmod(0o755)
        held_up = farseal("swap", "on", "--size=8M", *options), {"PATH": f"{tools}:/usr/bin"}
        for number in (signal.SIGINT, signal.SIGKILL):
            with guest.start(*held_up) as command:
                guest.wait_until((tools / "reached").exists, command, PATIENCE)
                (tools / "reached").unlink()
                if number == signal.SIGINT:
                    assert "is at work" in swap(guest, "on", "--size=8M", *options, status=1).stderr
                command.send_signal(number)
                assert command.wait(PATIENCE) == 128 + number
            if number == signal.SIGINT:
                swapping.assert_nothing_is_left(guest)
        with swap_on(guest, "--size=8M", *options):
            assert guest.shell("ls -d /sys/block/nbd*/pid | wc -l") == "1\n"


# Each takes memory until it is killed, and is the OOM killer's first choice.
HOGS = """
for hog in 1 2 3; do choom -n 1000 -- tail /dev/zero & done
wait
"""


@pytest.mark.parametrize("where", ["outside", pytest.param("loopback", marks=pytest.mark.longest)])
def test_the_whole_guest_runs_out_of_memory(guest, where):
    with contextlib.ExitStack() as stack:
        if where == "outside":
            options = node_options(stack.enter_context(Node("72M")))
        else:
            node = stack.enter_context(
                guest.start(farseal("memnode", "--listen=tcp://127.0.0.1:0", "--size=72M"))
            )
            options = ["--memnode", node.wait_for_output(r"listening on (\S+)", PATIENCE)[1]]
        stack.enter_context(swap_on(guest, "--size=64M", *options))
        assert swapping.kernel_reserve(guest) > 20 * MIB
        if where == "loopback":
            assert assert_fit_for_swap(guest, node.pid) > 72 * MIB
        holder = stack.enter_context(Holder(guest, 8))
        holder.do("fill", 1)
        before = figures(guest, "/proc/vmstat")
        guest.shell(HOGS, PATIENCE)
        after = figures(guest, "/proc/vmstat")
        assert after["oom_kill"] > before["oom_kill"]
        assert after["pswpout"] - before["pswpout"] > 48 * 256
        holder.do("check", 1)
        assert swapping.status(guest)["counters"]["io_errors"] == 0, guest.shell("dmesg | grep farseal:")
