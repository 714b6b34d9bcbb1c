"""The real applications, on both hosts, against the generator's model of them."""

import struct
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest

from farseal import native
from farseal.measuring.applications import application_node
from farseal.paging import Paging
from farseal_loadgen.generator import LoadGenerator
from farseal_loadgen.loop import NativeLoop, Outcome
from farseal_loadgen.protocol import REPLY_MAGIC, REQUEST_MAGIC, Operation
from farseal_loadgen.workloads import WORKLOADS, RocksDbWorkload

pytestmark = pytest.mark.alone

SECOND = 10**9
SIZE = 20 << 20
SEED = 2**64 - 5
HOSTS = ("linux", "unikernel")
HEADER = struct.Struct("<IBBHQ")
OK, BAD_MAGIC, BAD_VERSION, BAD_LENGTH, BAD_OPERATION, BAD_INDEX, BAD_COUNT = range(7)


@contextmanager
def serving(app, host, size=SIZE):
    paging = Paging(local_bytes=size // 5, crypto="rnic", shed_after_ns=0)  # whole batches are sent at once
    with application_node(app, host, size, SEED, paging) as node:
        node.wait_until_serving()
        yield node


class Server:
    def __init__(self, app, node):
        self.app = app
        self.node = node
        self.workload = WORKLOADS[app](SIZE, SEED)
        self.lookup = self.workload.operations[0]

    def outcomes(self, batch):
        trace = NativeLoop(native.library(), self.node).run(
            batch, np.zeros(len(batch), np.uint64), send_until_ns=90 * SECOND, wait_until_ns=90 * SECOND
        )
        return set(trace.outcomes.tolist())


@pytest.fixture(scope="module", params=HOSTS)
def array(request):
    with serving("array", request.param) as node:
        yield Server("array", node)


@pytest.fixture(scope="module", params=HOSTS)
def rocksdb(request):
    with serving("rocksdb", request.param) as node:
        yield Server("rocksdb", node)


def packet(operation, index=0, count=1, magic=REQUEST_MAGIC, version=1):
    return HEADER.pack(magic, version, operation, 0, 0) + struct.pack("<QQ", index, count)


def check_refusals(server, more_cases):
    lookup, items = server.lookup, server.workload.items
    cases = [
        (packet(lookup, magic=REPLY_MAGIC), BAD_MAGIC),
        (packet(lookup, version=2), BAD_VERSION),
        (packet(lookup)[:16], BAD_LENGTH),
        (packet(lookup)[:-1], BAD_LENGTH),
        (packet(lookup).ljust(2032, b"\0"), BAD_LENGTH),
        (packet(0), BAD_OPERATION),
        (packet(255), BAD_OPERATION),
        (packet(lookup, index=items), BAD_INDEX),
        (packet(lookup, index=2**64 - 1), BAD_INDEX),
        (packet(lookup, count=0), BAD_COUNT),
        (packet(lookup, count=2), BAD_COUNT),
        *more_cases,
        (packet(lookup, index=items - 1), OK),
    ]
    numbered = [raw[:8] + struct.pack("<Q", number) + raw[16:] for number, (raw, _) in enumerate(cases)]
    too_short = [b"F", packet(lookup)[:15]]
    statuses = {}
    for reply in server.node.exchange(too_short + numbered, replies=len(cases)):
        magic, version, _, status, number = HEADER.unpack_from(reply)
        assert (magic, version) == (REPLY_MAGIC, 1)
        assert (len(reply) > HEADER.size) == (status == OK)
        statuses[number] = status
    assert statuses == {number: status for number, (_, status) in enumerate(cases)}


def test_array_refuses_malformed_requests(array):
    check_refusals(array, [(packet(Operation.GET), BAD_OPERATION), (packet(Operation.SCAN), BAD_OPERATION)])


def test_rocksdb_refuses_malformed_requests(rocksdb):
    scans = [(packet(Operation.SCAN, count=count), BAD_COUNT) for count in (0, 1001, 2**32 + 1)]
    check_refusals(rocksdb, [(packet(Operation.READ), BAD_OPERATION), *scans])


def test_array_agrees_with_the_model(array):
    indices = np.linspace(0, array.workload.items - 1, 5000).astype(np.uint64)
    assert array.outcomes(array.workload.batch(indices)) == {Outcome.RIGHT}


def test_every_get_agrees_with_the_model(rocksdb):
    indices = np.arange(rocksdb.workload.items, dtype=np.uint64)
    assert rocksdb.outcomes(rocksdb.workload.batch(indices, np.zeros(len(indices), bool))) == {Outcome.RIGHT}


def test_scans_agree_across_every_table_boundary_and_at_the_end(rocksdb):
    items = rocksdb.workload.items
    firsts = np.array([*range(0, items, 61), *range(items - 101, items)], np.uint64)
    assert rocksdb.outcomes(rocksdb.workload.batch(firsts, np.ones(len(firsts), bool))) == {Outcome.RIGHT}


def test_a_get_returns_the_whole_value(rocksdb):
    [reply] = rocksdb.node.exchange([packet(Operation.GET, index=77)])
    assert reply[HEADER.size :] == rocksdb.workload.values(np.array([77], np.uint64)).tobytes()


def test_a_model_of_other_data_finds_every_reply_wrong(rocksdb):
    batch = RocksDbWorkload(SIZE, SEED + 1, scan_share=0.1).draw(200, np.random.default_rng(1))
    assert rocksdb.outcomes(batch) == {Outcome.WRONG}


@pytest.mark.parametrize(
    ("host", "size"),
    [
        ("linux", 80 << 20),
        pytest.param("unikernel", 280 << 20, marks=[pytest.mark.long, pytest.mark.longest]),
    ],
)
def test_uniform_gets_fetch_about_one_page_each(host, size):
    with serving("rocksdb", host, size) as node:
        generator = LoadGenerator(native.library(), node, RocksDbWorkload(size, SEED, scan_share=0), seed=1)
        generator.warm_up(size // 5)
        point = generator.measure(1000, SECOND)
    assert generator.wrong_replies == 0
    assert 0.7 <= point["fetches"] / point["completed"] <= 2


@pytest.mark.parametrize("app", WORKLOADS)
@pytest.mark.parametrize(
    "flags", ["--size", "--size 0", "--size 1M", "--size -1", f"--size {2**41}", f"--seed {2**64}", "--fast"]
)
def test_a_bad_flag_is_a_usage_error(app, flags):
    run = subprocess.run([native.app_path(app, "linux"), *flags.split()], capture_output=True, text=True)
    assert run.returncode == 2
    assert run.stderr.startswith("farseal: ")
    assert flags.split()[0] in run.stderr
