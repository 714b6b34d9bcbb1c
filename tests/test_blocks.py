"""The farseal_remote calls on a network that breaks. tests/native/chunks has them on one that does not."""

import contextlib
import ctypes
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_uint64 as u64

import pytest

from farseal import far
from farseal.units import MIB
from memnodes import SECRET, Node, wait_until
from relay import Relay

PAGE = 4096


class Access(ctypes.Structure):
    _fields_ = (
        ("block", u64),
        ("offset", u64),
        ("data", ctypes.c_void_p),
        ("bytes", u64),
        ("write", ctypes.c_int),
    )


class Blocks:
    def __init__(self, url, timeout, **paging):
        self.library = far.library()
        self.library.farseal_remote_open.restype = ctypes.c_void_p
        options = far.c_options(far.paging_of(memnodes=url, timeout=int(timeout * 1e9) or None, **paging))
        self.remote = ctypes.c_void_p(self.library.farseal_remote_open(ctypes.byref(options), u64(4096)))

    def call(self, name, *arguments):
        return getattr(self.library, f"farseal_remote_{name}")(self.remote, *arguments) == 0

    def close(self):
        self.call("close")

    def holding(self, data, size=None):
        block = u64()
        assert self.call("allocate", u64(size or len(data)), ctypes.byref(block))
        assert self.write(block, 0, data)
        return block

    def write(self, block, offset, data):
        return self.call("write", block, u64(offset), data, u64(len(data)))

    def read(self, block, length):
        data = ctypes.create_string_buffer(length)
        return data.raw if self.call("read", block, u64(0), data, u64(length)) else None


def traffic(node):
    return node.metric("tenant_read_bytes_total"), node.metric("tenant_written_bytes_total")


@contextlib.contextmanager
def blocks(size="64M", timeout=5, **paging):
    with (
        Node(size) as node,
        Relay(node.port) as relay,
        contextlib.closing(Blocks(relay.url, timeout, **paging)) as memory,
    ):
        yield node, relay, memory


@pytest.mark.parametrize("crypto", ["auto", "none"])
def test_a_repeated_batch_writes_what_it_was_given(crypto):
    with blocks(crypto=crypto) as (_, relay, memory):
        first, second = memory.holding(bytes(8192)), memory.holding(b"B" * 8192)

        def cut():
            relay.cut()
            relay.alter = bytes

        cutter = threading.Timer(0.1, cut)  # once the first page has had time to land

        left = 6000

        def break_within_the_read(data):
            nonlocal left
            if len(data) < left:
                left -= len(data)
                return data
            relay.alter = lambda _: b""
            cutter.start()
            return data[:left]

        relay.alter = break_within_the_read
        data = ctypes.create_string_buffer(b"A" * 8192, 8192)
        batch = [Access(block, 0, ctypes.addressof(data), 8192, block is first) for block in (first, second)]
        assert memory.call("transfer", (Access * 2)(*batch), u64(2))
        cutter.join()
        assert (memory.read(first, 8192), data.raw) == (b"A" * 8192, b"B" * 8192)


@pytest.mark.long
@pytest.mark.longest
def test_idle_blocks_keep_their_session_with_a_node_that_answers_later_than_a_first_try_allows(capfd):
    with blocks(timeout=0) as (_, relay, memory):
        block = memory.holding(b"B" * PAGE)
        relay.delay = 2.6
        wait_until(lambda: f"{relay.url} is back" in capfd.readouterr().err, 50)
        assert memory.read(block, PAGE) == b"B" * PAGE
        relay.delay = 0


def test_the_accesses_of_a_transfer_all_reach_the_node_before_any_answer_comes():
    with blocks(timeout=120) as (node, relay, memory), ThreadPoolExecutor() as pool:
        block = memory.holding(b"B" * 4 * PAGE)
        data = ctypes.create_string_buffer(b"A" * PAGE, PAGE + 2)
        start = ctypes.addressof(data)
        batch = [
            Access(block, 0, start, PAGE, True),
            Access(block, PAGE, start + PAGE, 1, False),
            Access(block, 3 * PAGE, start + PAGE + 1, 1, False),
        ]
        answering = threading.Event()
        relay.alter = lambda answer: answering.wait() and answer
        done = pool.submit(memory.call, "transfer", (Access * 3)(*batch), u64(3))
        try:
            wait_until(lambda: traffic(node) == (2 * PAGE, 5 * PAGE))
        finally:
            answering.set()
        assert done.result()
        assert data.raw == b"A" * PAGE + b"BB"


def test_a_small_write_fetches_its_page_only_if_that_is_written_and_not_local():
    with blocks() as (node, _, memory):
        block = memory.holding(b"B" * 100 * PAGE, 101 * PAGE)
        assert memory.read(block, 1) == b"B"
        for page in (0, 100, 1):
            assert memory.write(block, page * PAGE + 1, b"x")
        wait_until(lambda: traffic(node)[1] == 103 * PAGE)
        assert traffic(node)[0] == 2 * PAGE


def test_a_write_that_never_arrived_is_finished_by_the_next_call():
    with blocks(timeout=2) as (_, relay, memory):
        block, freed = memory.holding(b"old and the rest"), memory.holding(b"old")
        new = ctypes.create_string_buffer(b"new")
        batch = [Access(each, 0, ctypes.addressof(new), 3, True) for each in (block, freed)]
        relay.flowing.clear()
        assert not memory.call("transfer", (Access * 2)(*batch), u64(2))
        assert f"{relay.url} has been out of reach for 2000 ms" in str(far.failure())
        relay.cut()
        relay.flowing.set()
        assert memory.call("free", freed)
        after = memory.holding(b"after" * 20 * PAGE)  # in the freed chunk, and through every local frame
        assert (memory.read(block, 16), memory.read(after, 5)) == (b"new and the rest", b"after")


@pytest.mark.parametrize("seconds", [0, pytest.param(8, marks=pytest.mark.long)])
def test_by_default_a_silent_node_is_named_and_waited_for(capfd, seconds):
    said = []

    def has_said(words):
        said.append(capfd.readouterr().err)
        return f"farseal: memory node {node.url} {words}" in "".join(said)

    with Node() as node, contextlib.closing(Blocks(node.url, 0)) as memory, ThreadPoolExecutor() as pool:
        block = memory.holding(b"precious")
        node.freeze()
        read = pool.submit(memory.read, block, 8)
        wait_until(lambda: has_said("is silent"))
        assert "up to 60000 ms" in "".join(said)
        time.sleep(seconds)  # the outage, which outlasts several connections
        assert not read.done()
        node.thaw()
        assert read.result() == b"precious"
        wait_until(lambda: has_said("is back"))


def test_an_idle_program_keeps_its_blocks_through_a_cut():
    with blocks() as (node, relay, memory):
        block = memory.holding(b"precious")
        relay.cut()
        wait_until(lambda: node.metric("sessions_resumed_total"))
        assert memory.read(block, 8) == b"precious"


def test_a_large_holder_goes_on_while_its_chunks_are_surveyed():
    with blocks("300M", timeout=2) as (node, relay, memory):
        block = memory.holding(b"precious", 256 * MIB)
        relay.alter = lambda _: setattr(relay, "alter", bytes) or relay.cut() or b""
        memory.holding(b"after")
        assert memory.read(block, 8) == b"precious"
        wait_until(lambda: node.held() == 256 * MIB + 4096, 60)


def test_a_block_beyond_the_quota_is_refused_before_any_of_it_is_taken(tmp_path):
    (credential := tmp_path / "tenant").write_text(f"small {SECRET} 1M\n")
    with (
        Node(tenants=credential) as node,
        contextlib.closing(Blocks(node.url, 60, credential=credential)) as memory,
    ):
        assert not memory.call("allocate", u64(MIB + 1), ctypes.byref(u64()))
        assert f"does not fit this tenant's quota of {MIB} on memory node {node.url}" in str(far.failure())
        assert node.metric("empty_queues_total") == 0
        assert memory.read(memory.holding(b"precious", MIB), 8) == b"precious"


def test_a_block_is_gone_even_if_freeing_it_fails():
    with blocks(timeout=1) as (node, _, memory):
        block = memory.holding(b"precious")
        node.kill()
        assert not memory.call("free", block)
        assert memory.read(block, 8) is None
        assert "there is no block" in str(far.failure())
