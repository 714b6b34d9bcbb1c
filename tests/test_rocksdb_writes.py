"""RocksDB under YCSB's mixes, on both hosts, and the translator that judges its replies."""

from contextlib import closing, contextmanager

import numpy as np
import pytest

from farseal import native
from farseal.measuring.applications import application_node
from farseal.measuring.record_options import RecordOptions
from farseal.paging import Paging
from farseal.units import MIB
from farseal_loadgen.address import Address
from farseal_loadgen.loop import NativeLoop, Outcome
from farseal_loadgen.protocol import DESCRIPTION, HEADER, Description, Operation, Status, make_requests
from farseal_loadgen.rocksdb_mix import RocksDbMix
from farseal_loadgen.timestamps import Stamper
from farseal_loadgen.udp import UdpTarget
from farseal_loadgen.workloads import RocksDbWorkload
from farseal_loadgen.ycsb import MIXES
from faulty_records import FaultyRecords
from memnodes import wait_until
from udp_servers import scripted

SIZE = 4 * MIB
SEED = 5
PATIENCE_NS = 100 * 10**9


@contextmanager
def serving(host="linux", size=SIZE, value_bytes=1024, mix="ycsb-a", local_bytes=MIB, **options):
    paging = Paging(local_bytes, shed_after_ns=0, **options)
    with application_node(
        "rocksdb", host, size, SEED, paging, records=RecordOptions(mix, value_bytes)
    ) as node:
        node.wait_until_serving()
        yield node


def request(operation, index=0, value=b""):
    return make_requests(operation, np.array([index], np.uint64)).tobytes() + value


def ask(node, *parts):
    [reply] = node.exchange([request(*parts)])
    return HEADER.unpack_from(reply)[3], reply[HEADER.size :]


def describe(node):
    return Description(*DESCRIPTION.unpack(ask(node, Operation.DESCRIBE)[1]))


def outcomes(target, workload, count, window=None):
    """With no window all are sent at once, which fills the server's queue."""
    loop = NativeLoop(native.library(), target, 1, getattr(workload, "translator", None))
    batch, due_ns = workload.draw(count, np.random.default_rng(1)), np.zeros(count, np.uint64)
    trace = loop.run(batch, due_ns, send_until_ns=PATIENCE_NS, wait_until_ns=PATIENCE_NS, window=window)
    return set(trace.outcomes.tolist())


def check_mix(node, mix, count, size=SIZE):
    held = describe(node)
    with closing(RocksDbMix(native.library(), mix, size, held.value_bytes, SEED)) as workload:
        workload.present = held.records
        assert outcomes(node, workload, count) == {Outcome.RIGHT}, workload.first_wrong


@pytest.mark.parametrize(
    ("host", "options"),
    [
        ("linux", {}),
        ("linux", {"workers": 3}),
        pytest.param("linux", {"fetch": "busy", "crypto": "rnic"}, marks=pytest.mark.long),
        pytest.param("unikernel", {"crypto": "rnic"}, marks=pytest.mark.long),
        pytest.param("unikernel", {"workers": 2}, marks=[pytest.mark.long, pytest.mark.longest]),
    ],
)
def test_every_mix_in_turn_is_right_while_tables_are_flushed_and_compacted(host, options):
    with serving(host, **options) as node:
        before = node.counters()
        for mix in MIXES:
            check_mix(node, mix, 200 if mix == "ycsb-e" else 2500)
        wait_until(lambda: describe(node).compacted_bytes > MIB)
        held, after = describe(node), node.counters()
    assert held.records > held.loaded_records
    assert held.flushed_bytes > MIB
    assert after["writebacks"] - before["writebacks"] > MIB // 4096
    assert after["peak_local_bytes"] <= MIB


def test_a_memtable_is_far_memory_on_linux_too():
    size, value = 64 * MIB, bytes(1024)  # so memtables hold 1 MiB
    with serving(size=size, local_bytes=256 << 10) as node:
        before = node.counters()
        node.exchange([request(Operation.SET, index, value) for index in range(700)])
        after = node.counters()
        assert describe(node).flushed_bytes == 0
        assert ask(node, Operation.GET, 0) == (Status.OK, value)
    assert after["touched_bytes"] - before["touched_bytes"] > 700 * len(value)
    assert after["writebacks"] - before["writebacks"] > (700 * len(value) - (256 << 10)) // 4096


def test_rewriting_the_data_many_times_stalls_writes_and_leaves_no_old_tables():
    with serving(value_bytes=16 << 10, local_bytes=2 * MIB) as node:
        check_mix(node, "ycsb-a", 5000)
        held = describe(node)
        assert held.flushed_bytes > 6 * SIZE
        assert held.stalled_writes > 0
        wait_until(lambda: node.counters()["touched_bytes"] < 2 * SIZE)


@pytest.mark.parametrize("value_bytes", [16, 101, 2016, 2017, 64 << 10])
def test_values_of_any_size_are_served(value_bytes):
    with serving(size=MIB, value_bytes=value_bytes, local_bytes=4 * MIB) as node:
        for mix in ("ycsb-f", "ycsb-d", "ycsb-e"):
            check_mix(node, mix, 100, MIB)
    with serving(size=MIB, value_bytes=value_bytes, mix=None, local_bytes=4 * MIB) as node:
        papers = RocksDbWorkload(MIB, SEED, scan_share=0.1, value_bytes=value_bytes)
        assert outcomes(node, papers, 200) == {Outcome.RIGHT}
        check_mix(node, "ycsb-c", 100, MIB)
        assert ask(node, Operation.SET, 0, bytes(16)) == (Status.BAD_OPERATION, b"")


def test_bad_writes_are_refused_and_a_gap_among_the_inserts_is_not_counted():
    with serving(size=MIB, value_bytes=16) as node:
        end, value = describe(node).records, bytes(range(16))
        for wrong in (b"", value[:-1], value + b"x"):
            assert ask(node, Operation.SET, 0, wrong)[0] == Status.BAD_LENGTH
        assert ask(node, Operation.INSERT, 1 << 63, value)[0] == Status.BAD_INDEX
        assert ask(node, Operation.RMW, end, value)[0] == Status.BAD_INDEX
        assert describe(node).writes == 0
        for index, records in ((end + 1, end), (end, end + 2)):
            assert ask(node, Operation.GET, index)[0] == Status.BAD_INDEX
            assert ask(node, Operation.INSERT, index, value)[0] == Status.OK
            assert describe(node).records == records
        assert ask(node, Operation.RMW, end, bytes(16)) == (Status.OK, value)
        assert ask(node, Operation.GET, end) == (Status.OK, bytes(16))


@pytest.mark.parametrize(
    ("mix", "value_bytes", "fault", "cause"),
    [
        *((mix, 100, None, None) for mix in MIXES),
        ("ycsb-c", 4000, None, None),
        ("ycsb-a", 100, "stale", "had been overwritten"),
        ("ycsb-f", 100, "stale", "had been overwritten"),
        ("ycsb-a", 100, "lost", "had been overwritten"),
        ("ycsb-f", 100, "lost", "had been overwritten"),
        ("ycsb-d", 100, "lost", "does not have it"),
        ("ycsb-e", 100, "lost", "left out a record"),
        ("ycsb-b", 100, "swapped", "never written"),
        ("ycsb-c", 4000, "swapped", "never written"),
        ("ycsb-e", 100, "swapped", "never written"),
        ("ycsb-b", 100, "flipped", "never written"),
        ("ycsb-c", 4000, "flipped", "never written"),
        ("ycsb-e", 100, "flipped", "never written"),
        ("ycsb-a", 100, "missing", "does not have it"),
        ("ycsb-e", 100, "missing", "left out a record"),
    ],
)
def test_a_faulty_store_is_caught_and_a_right_one_is_not(mix, value_bytes, fault, cause):
    size = 20 * (50 + value_bytes)
    with (
        scripted(FaultyRecords(size, value_bytes, SEED, fault)) as url,
        Address.parse(url).connect() as connected,
        closing(RocksDbMix(native.library(), mix, size, value_bytes, SEED)) as workload,
    ):
        found = outcomes(UdpTarget(native.library(), [connected], Stamper.KERNEL), workload, 300, window=4)
        assert (Outcome.WRONG in found) == bool(fault)
        assert cause in workload.first_wrong if fault else found == {Outcome.RIGHT}
