"""The software RNIC's threads, and the timing that --nic-model gives it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from farseal import native
from farseal.errors import FarsealError
from farseal.node import ComputeNode
from farseal.paging import Paging, parse_nic_model
from farseal.placement import place
from farseal.units import MIB
from farseal_loadgen.generator import LoadGenerator
from farseal_loadgen.workloads import WORKLOADS
from helpers import require_engine
from in_process import usage_error
from memnodes import Node

DATA_BYTES = 4 * MIB

TIMED_READS = """
import json, sys, time
from farseal.far import FarMemory

memory = FarMemory("256K", **json.loads(sys.argv[1]))
pages = memory.zeros((96, 512), "u8")
pages[:, 0] = range(96)
before, started = memory.counter("fetches"), time.monotonic()
assert pages[:, 0].tolist() == list(range(96))
print([memory.counter("fetches") - before, time.monotonic() - started])
"""


@pytest.fixture(scope="module")
def memory_node():
    with Node("256M") as running:
        yield running


@pytest.mark.parametrize(
    ("cores", "workers", "forced", "rnic_cpus", "worker_cpus"),
    [
        (1, 1, None, [0], []),
        (2, 1, None, [0], [1]),
        (2, 8, None, [0], [1]),
        (2, 1, 3, [0, 0, 0], [1]),
        (3, 1, None, [0, 1], [2]),
        (9, 8, None, [0], range(1, 9)),
        (10, 8, None, [0, 1], range(2, 10)),
        (28, 8, None, [0, 1, 2], range(20, 28)),
        (28, 8, 1, [0], range(20, 28)),
        (256, 128, None, range(17), range(128, 256)),
    ],
)
def test_the_rnic_gets_threads_as_the_cores_allow(cores, workers, forced, rnic_cpus, worker_cpus):
    assert place(range(cores), workers, forced) == (list(rnic_cpus), list(worker_cpus))


def array_node(host, paging, **more):
    argv = [str(native.app_path("array", host)), "--size", str(DATA_BYTES), "--seed", "1"]
    return ComputeNode(host, argv, paging, **more)


def rnic_threads():
    """The name and state of each in this process, by its id."""
    stats = (task.joinpath("stat").read_text().split() for task in Path("/proc/self/task").iterdir())
    return {int(stat[0]): stat[1:3] for stat in stats if stat[1] in ("(farseal-rnic)", "(farseal-packets)")}


def wait_until_all_sleep(node):
    deadline = time.monotonic() + 60
    while any(state != "S" for _, state in rnic_threads().values()):
        node.check_alive()
        assert time.monotonic() < deadline, rnic_threads()
        time.sleep(0.01)


@pytest.mark.alone
@pytest.mark.parametrize(
    ("host", "fabric", "workers", "threads"),
    [
        ("linux", "shm", 8, 3),
        ("linux", "tcp", 8, 3),
        ("linux", "shm", 64, 17),
        ("linux", "tcp", 64, 2),
        ("unikernel", "tcp", 2, 3),
    ],
)
def test_several_threads_serve_every_worker_and_wake_from_sleep(host, fabric, workers, threads, request):
    nodes = [request.getfixturevalue("memory_node").url] if fabric == "tcp" else []
    paging = Paging(MIB, "yield", "rnic", workers=workers, rnic_threads=threads, memnodes=nodes)
    with array_node(host, paging, pin=True) as node:
        node.wait_until_serving()
        found = rnic_threads()
        assert sorted(name for name, _ in found.values()) == ["(farseal-packets)"] + ["(farseal-rnic)"] * (
            threads - 1
        )
        if len(os.sched_getaffinity(0)) > 1:
            assert {len(os.sched_getaffinity(thread)) for thread in found} == {1}
        generator = LoadGenerator(native.library(), node, WORKLOADS["array"](DATA_BYTES, 1), 1)
        for _ in range(2):
            wait_until_all_sleep(node)
            wanted = node.counters()["fetches"] + 200
            while node.counters()["fetches"] < wanted:
                node.check_alive()
                generator.peak(50_000_000)
    assert (node.wait(), generator.wrong_replies) == (0, 0)


@pytest.mark.parametrize("fabric", ["shm", "tcp"])
@pytest.mark.parametrize(("crypto", "model"), [("aesni", "pcie=3ms"), ("rnic", "offload=3ms")])
def test_a_nic_model_holds_a_programs_own_fetches_back(fabric, crypto, model, request, tmp_path):
    nodes = [request.getfixturevalue("memory_node").url] if fabric == "tcp" else []
    stats = tmp_path / "stats.json"
    options = {
        "crypto": crypto,
        "nic_model": model,
        "prefetch": "none",
        "memnodes": nodes,
        "stats": str(stats),
    }
    require_engine(crypto)
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent.parent / "cli")}
    output = subprocess.check_output(
        [sys.executable, "-c", TIMED_READS, json.dumps(options)], env=environment
    )
    fetches, seconds = json.loads(output)
    assert fetches >= 32
    assert seconds >= 0.003 * fetches
    assert json.loads(stats.read_text())["inputs"][f"nic_{model.partition('=')[0]}_ns"] == 3_000_000


def test_a_nic_model_is_described_as_an_input():
    assert parse_nic_model("Paper, offload=2µs") == (2000, 900, 100_000)
    assert Paging(link_delay_ns=3300, nic_model="paper").describe_inputs() == [
        "3.3 µs of added link delay (an input)",
        "NIC model with 1 µs offload delay, 0.9 µs PCIe round trip, 100 Gbit/s line (an input)",
    ]
    assert Paging(nic_model="none").describe_inputs() == []
    with pytest.raises(FarsealError, match="rate takes bits a second"):
        parse_nic_model("rate=fast")
    assert "--nic-model takes paper" in usage_error("run", "--nic-model", "papers", "--", "true")
