"""Several workers, more of them than cores, and a server with too much to do."""

import os

import pytest

from farseal import native
from farseal.errors import FarsealError
from farseal.guests.qemu import Hardware
from farseal.measuring.applications import application_node
from farseal.measuring.faiss_options import DEFAULT_FAISS
from farseal.node import HOSTS, ComputeNode
from farseal.paging import Paging
from farseal.units import MIB
from farseal_loadgen.generator import LoadGenerator
from farseal_loadgen.workloads import WORKLOADS
from helpers import SMALLEST_LOCAL_BYTES, program

pytestmark = pytest.mark.alone

WORKERS = min(len(os.sched_getaffinity(0)) + 3, 64)


@pytest.mark.parametrize(
    ("host", "app", "fetch", "crypto", "local"),
    [
        ("linux", "array", "yield", "auto", SMALLEST_LOCAL_BYTES),
        ("linux", "array", "busy", "rnic", 2 * MIB),
        ("linux", "rocksdb", "yield", "auto", 2 * MIB),
        ("unikernel", "array", "yield", "auto", 2 * MIB),
        pytest.param("unikernel", "rocksdb", "yield", "auto", 4 * MIB, marks=pytest.mark.long),
    ],
)
def test_every_reply_is_right(host, app, fetch, crypto, local):
    size = 10 * MIB
    paging = Paging(local, fetch, crypto, link_delay_ns=20_000, workers=WORKERS if host == "linux" else 3)
    argv = [str(native.app_path(app, host)), "--size", str(size), "--seed", "1"]
    with ComputeNode(host, argv, paging) as node:
        node.wait_until_serving()
        generator = LoadGenerator(native.library(), node, WORKLOADS[app](size, 1), 1)
        while node.counters()["requests"] < 5000:
            generator.peak(300_000_000)
        counters = node.counters()
    assert node.wait() == 0
    assert generator.wrong_replies == 0
    assert counters["fetches"] > 2500
    assert counters["peak_local_bytes"] <= local


@pytest.mark.parametrize(
    ("app", "fetch", "crypto"),
    [
        ("array", "busy", "rnic"),
        pytest.param("array", "yield", "aesni", marks=pytest.mark.long),
        pytest.param("rocksdb", "yield", "rnic", marks=pytest.mark.long),
        pytest.param("faiss", "yield", "rnic", marks=[pytest.mark.long, pytest.mark.longest]),
    ],
)
def test_a_guest_serves_with_the_papers_eight_workers(app, fetch, crypto):
    size = 5 * MIB
    workload = (DEFAULT_FAISS.workload if app == "faiss" else WORKLOADS[app])(size, 1)
    with application_node(app, "unikernel", size, 1, Paging(MIB, fetch, crypto, workers=8)) as node:
        node.wait_until_serving()
        generator = LoadGenerator(native.library(), node, workload, 1)
        fetches = node.counters()["fetches"]
        while node.counters()["requests"] < 200:
            generator.peak(100_000_000)
        assert node.counters()["fetches"] > fetches + 100
    assert node.wait() == 0
    assert generator.wrong_replies == 0


@pytest.mark.parametrize(
    "place", ["thread_local", "mutex", "spin_lock", "condition_variable", "sleeping_lock"]
)
def test_yielding_stays_safe_across_workers(place):
    paging = Paging(4 * MIB, link_delay_ns=2_000_000, workers=WORKERS, prefetch="none")
    with ComputeNode("linux", [program("yielding-linux")], paging) as node:
        node.wait_until_serving()
        assert set(node.exchange([place.encode()] * 24)) <= {b"alone", b"overlapped"}
    assert node.wait() == 0


def test_workers_run_side_by_side():
    # Each of these blocks its whole worker until all have arrived.
    with ComputeNode("linux", [program("yielding-linux")], Paging(4 * MIB, workers=3)) as node:
        node.wait_until_serving()
        assert len(set(node.exchange([b"meet"] * 3))) == 3


def test_the_unikernel_refuses_more_workers_than_it_has_cpus():
    paging = Paging(4 * MIB, workers=2)
    with pytest.raises(FarsealError, match="needs as many cores"):
        ComputeNode("unikernel", [program("yielding-unikernel")], paging, hardware=Hardware(cpus=1))


@pytest.mark.parametrize("host", HOSTS)
def test_an_overloaded_server_sheds_counts_and_recovers(host):
    # Each request takes at least the link's 2 ms, so this is four seconds' work at once.
    paging = Paging(4 * MIB, fetch="busy", link_delay_ns=2_000_000, prefetch="none", shed_after_ns=50_000_000)
    with ComputeNode(host, [program(f"yielding-{host}")], paging) as node:
        node.wait_until_serving()
        replies = node.exchange([b"errno"] * 2000, replies=0)
        while len(replies) + node.counters()["shed"] < 2000:
            replies += node.exchange([], replies=1)
        shed = node.counters()["shed"]
        assert 0 < shed == 2000 - node.counters()["requests"]
        assert len(node.exchange([b"errno"] * 200)) == 200
        assert node.counters()["shed"] == shed
