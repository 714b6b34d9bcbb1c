"""rdma:// on the real libraries and Linux's Soft-RoCE, in one emulated guest."""

import json
import re
import signal
import sys
from pathlib import Path

import pytest

import linux_guest
from farseal import native
from farseal.units import MIB
from helpers import PAGE, STOPPED, program, require_feature

pytestmark = [pytest.mark.alone, pytest.mark.long, pytest.mark.timeout(900)]

HOST = "192.0.2.1"  # on the guest's dummy link
PAGES = 4 * MIB // PAGE
PATIENCE = 400
PACKETS = "/sys/class/infiniband/rxe0/ports/1/hw_counters/rcvd_pkts"
REFUSED = "it refused access to its memory"

# The device loses its address, but the route stays. Linux takes the route just before it tells the device,
# and a disconnect sent in between would put in error the one queue pair that makes every connection.
OUTAGE = f"""
    ip route add local {HOST} dev lo metric 1
    ip address delete {HOST}/24 dev wire
    sleep 1
    ip address add {HOST}/24 dev wire
    ip route delete local {HOST} dev lo metric 1
"""


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    require_feature("rdma")
    linux_guest.require(rdma="iproute2")
    with linux_guest.booted(tmp_path_factory.mktemp("guest")) as booted:
        booted.shell(
            f"""
            modprobe -a dummy rdma_rxe rdma_ucm
            ip link add wire type dummy
            ip address add {HOST}/24 dev wire
            ip link set wire up
            rdma link add rxe0 type rxe netdev wire
            """
        )
        lines = {name: f"{name} {name[0] * 32}\n" for name in ("alice", "bob")}
        for name, text in (lines | {"tenants": "".join(lines.values())}).items():
            (booted.shared / name).write_text(text)
        yield booted


def farseal(guest, words, *paths, **options):
    return guest.start([native.built("bin/farseal").resolve(), *words.split(), *paths], **options)


@pytest.fixture(scope="module")
def nodes(guest):
    """One that lasts, and one for each test to end. They start together, since each takes long."""
    started = {
        name: farseal(guest, f"memnode --listen rdma://{HOST}:0 --size 64M --tenants tenants")
        for name in ("lasting", "only", "SIGKILL", "SIGTERM", "SIGSTOP")
    }
    for node in started.values():
        node.url = node.wait_for_output(r"listening on (\S+) ", PATIENCE)[1]
    return started


class Tenant:
    """tests/programs/pages.cc in the guest."""

    def __init__(self, guest, nodes, replicas=1, timeout=60, prefix=()):
        self._guest, self._asked = guest, 0
        settings = [",".join(node.url for node in nodes), replicas, timeout * 1000, "auto", MIB, "alice"]
        self.process = guest.start([*prefix, program("pages-linux"), *settings], takes_input=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()

    def do(self, command):
        self.process.write(f"{command}\n")
        self._asked += 1
        return self.process.wait_for_output(rf"\A(?:(.*)done\n){{{self._asked}}}", PATIENCE)[1]

    def counter(self, name):
        return int(self.do(f"counter 0 0 {name}"))

    def churn(self):
        """Starts random writes, and returns well into them. `do("stop")` ends them and checks every byte."""
        self.process.write("churn 1 0\n")
        self._guest.shell(
            f"""
            read start <{PACKETS}
            until read now <{PACKETS} && [ $((now - start)) -gt {20 * PAGES} ]; do sleep 0.2; done
            """,
            PATIENCE,
        )


def test_conformance(guest):
    suite = guest.run(
        [native.built("tests/fabric_test").resolve(), "--gtest_filter=*/rdma*"],
        {"FARSEAL_TEST_RDMA_HOST": HOST},
        PATIENCE,
    )
    assert suite.returncode == 0, str(suite)
    assert set(re.findall(r" OK \] \S+/(rdma\w*)", suite.stdout)) == {"rdma", "rdma_rnic", "rdma_replicated"}


@pytest.mark.longest
@pytest.mark.parametrize(
    "faults", ["", "loss 3% duplicate 3% corrupt 1% delay 2ms reorder 90%"], ids=["clean", "bad"]
)
def test_conformance_of_the_kernels_roce(guest, faults):
    """The kernel's requester, in a process that has one end of a veth pair to itself."""
    guest.shell(
        f"""
        modprobe -a veth sch_netem
        ip link add far address 02:00:00:00:00:01 type veth peer name near address 02:00:00:00:00:02
        ip address add 198.51.100.1/24 dev far
        ip neighbour add 198.51.100.2 lladdr 02:00:00:00:00:02 dev far
        for end in near far; do ip link set $end up; tc qdisc add dev $end root netem {faults}; done
        rdma link add rxe1 type rxe netdev far
        """
    )
    settings = {"RDMA_HOST": "198.51.100.1", "ROCE_ADDRESS": "198.51.100.2", "ROCE_INTERFACE": "near"}
    try:
        suite = guest.run(
            [native.built("tests/native/roce/roce-conformance").resolve(), "--gtest_filter=*/rdma*"],
            {f"FARSEAL_TEST_{name}": value for name, value in settings.items()},
            PATIENCE,
        )
        repeats = int(guest.shell("cat /sys/class/infiniband/rxe1/ports/1/hw_counters/duplicate_request"))
    finally:
        guest.shell("rdma link delete rxe1; ip link delete far")
    assert suite.returncode == 0, str(suite)
    assert set(re.findall(r" OK \] \S+/(rdma\w*)", suite.stdout)) == {"rdma", "rdma_rnic", "rdma_replicated"}
    assert repeats > 0 or not faults


def test_rocksdb_pages_over_rdma(guest, nodes):
    """It is also the one test of a Linux program that yields on an emulated CPU."""
    require_feature("rocksdb")
    root = Path(__file__).resolve().parents[1]
    run = guest.run(
        [sys.executable, root / "tests/rocksdb_load.py", nodes["lasting"].url, "alice"],
        {"PYTHONPATH": f"{root}/cli:{root}/loadgen"},
        PATIENCE,
    )
    assert run.returncode == 0, str(run)
    point = json.loads(run.stdout)
    assert point["all_wrong"] == 0
    assert point["fetches"] > point["completed"] / 2 > 10


@pytest.mark.longest
def test_the_unikernel_pages_over_rdma(guest, nodes):
    options = f"--memnode {nodes['lasting'].url} --credential alice --local 2M --timeout 60s --stats stats"
    with farseal(guest, f"boot {options} --", program("pages-unikernel"), takes_input=True) as boot:
        boot.write(f"map {PAGES} 0 fill 1 0 check 1 0 and no more\n")
        assert boot.wait(PATIENCE) == 0, str(boot)
    assert boot.stdout == "done\n" * 3
    counters = json.loads((guest.shared / "stats").read_text())
    assert counters["fetches"] + counters["prefetches"] >= PAGES / 2
    assert counters["memory_nodes"] == 1


@pytest.mark.longest
def test_freed_chunks_go_back_to_the_node(guest, nodes):
    with Tenant(guest, [nodes["lasting"]]) as first, Tenant(guest, [nodes["lasting"]]) as second:
        for generation, tenant in enumerate([first, second, first], 1):
            for command in (f"map {PAGES} 0", f"fill {generation} 0", f"check {generation} 0", "unmap 0 0"):
                tenant.do(command)
        assert first.counter("reconnects") == 0
    assert "no chunks" not in str(nodes["lasting"])


def test_a_tenants_key_is_refused_on_anothers_connection(guest, nodes):
    run = guest.run([program("foreign-keys"), nodes["lasting"].url, "alice", "bob"], timeout=PATIENCE)
    assert run.returncode == 0, str(run)
    assert dict(line.split(": ") for line in run.stdout.splitlines()) == {
        "owner writes its own": "A",
        "other writes its own": "B",
        "other reads with the owner's key": REFUSED,
        "other writes with the owner's key": REFUSED,
        "other writes there with its own key": REFUSED,
        "other reads a byte beyond its own": REFUSED,
        "owner reads its own": "A",
        "other reads its own": "B",
        "surprises with windows": "0",
    }


@pytest.mark.parametrize(
    ("ending", "timeout", "status"), [("SIGKILL", 60, 137), ("SIGTERM", 60, 0), ("SIGSTOP", 8, None)]
)
@pytest.mark.longest
def test_with_two_copies_a_node_can_be_lost_in_the_middle_of_writes(guest, nodes, ending, timeout, status):
    with nodes[ending] as node, Tenant(guest, [node, nodes["lasting"]], 2, timeout) as tenant:
        tenant.do(f"map {PAGES} 0")
        tenant.churn()
        node.send_signal(signal.Signals[ending])
        warning = re.compile(f"warning: memory node {re.escape(node.url)} (?!is slow|does not answer)")
        guest.wait_until(lambda: warning.search(tenant.process.stderr), tenant.process, PATIENCE)
        tenant.do("stop")
        assert tenant.counter("nodes_lost") == 1
        assert tenant.counter("unprotected_bytes") > 0
        assert tenant.counter("fetches") > PAGES / 4
        tenant.do("fill 1 0")
        tenant.do("check 1 0")
        guest.wait_until(lambda: node.returncode == status, node, 60)


def test_with_one_copy_the_program_stops_and_names_the_node(guest, nodes):
    with Tenant(guest, [nodes["only"]], timeout=8) as tenant:
        tenant.do(f"map {PAGES} 0")
        tenant.do("fill 1 0")
        nodes["only"].kill()
        tenant.process.write("check 1 0\n")
        assert tenant.process.wait(PATIENCE) == STOPPED
        assert f"memory node {nodes['only'].url} " in tenant.process.stderr.splitlines()[-1]
        assert tenant.process.stdout == "done\n" * 2


@pytest.mark.longest
def test_a_revoked_program_stops_and_is_told_why(guest):
    guest.shell(f"cp {guest.shared}/tenants {guest.shared}/changing")
    with farseal(guest, f"memnode --listen rdma://{HOST}:0 --size 64M --tenants changing") as node:
        node.url = node.wait_for_output(r"listening on (\S+) ", PATIENCE)[1]
        with Tenant(guest, [node]) as tenant:
            tenant.do(f"map {PAGES} 0")
            tenant.do("fill 1 0")
            guest.shell(f"cd {guest.shared}; (cat bob; echo '# revoked alice') >changing")
            node.send_signal(signal.SIGHUP)
            guest.wait_until(lambda: "revoked alice, ending 1 session" in node.stderr, node, PATIENCE)
            tenant.process.write("check 1 0\n")
            assert tenant.process.wait(PATIENCE) == STOPPED
            assert "it has revoked this tenant" in tenant.process.stderr.splitlines()[-1]


@pytest.mark.longest
def test_a_broken_connection_is_made_again_with_nothing_lost(guest, nodes):
    with Tenant(guest, [nodes["lasting"]]) as tenant:
        tenant.do(f"map {PAGES} 0")
        tenant.churn()
        guest.shell(OUTAGE)
        tenant.do("stop")
        assert tenant.counter("reconnects") > 0


def test_a_node_refuses_a_loopback_address_that_roce_cannot_reach(guest):
    with farseal(guest, "memnode --listen rdma://127.0.0.1:0 --size 2M") as node:
        assert node.wait(PATIENCE) == 1
    assert node.stderr.startswith("farseal: RDMA cannot reach 127.0.0.1, so listen on the address of")


def test_the_locked_memory_limit_is_named(guest, nodes):
    unprivileged = ["prlimit", "--memlock=65536", "setpriv", "--bounding-set", "-ipc_lock"]
    with Tenant(guest, [nodes["lasting"]], prefix=unprivileged) as tenant:
        assert tenant.process.wait(PATIENCE) == 1
        assert "raise `ulimit -l`" in tenant.process.stderr


def test_check_nic_says_that_the_device_is_not_mlx5(guest):
    with farseal(guest, "check-nic --device rxe0") as check:
        assert check.wait(PATIENCE) == 1
    assert check.stdout.splitlines() == [
        "pass  loopback        rxe0 reads and writes its own memory",
        "FAIL  abilities       rxe0 cannot offload: it is not an mlx5 device",
    ]
