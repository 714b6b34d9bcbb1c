"""A real node's chunks and windows, against tenants that keep to their own and tenants that do not."""

import contextlib
import random
import socket
import struct
from dataclasses import dataclass

import pytest

import chunk_tenants as chunks
import node_protocol as wire
from chunk_tenants import NOTHING, READ_ONLY, WHOLE, ChunkTenant, secret_of
from farseal.units import KIB, MIB
from memnodes import Node, wait_until

SIZE = 16 * KIB
POOL = 2 * MIB
BUDGET = 5
ZEROS = bytes(8)
BY = pytest.mark.parametrize("by_chain", [True, False], ids=["chain", "cpu"])


@pytest.fixture(scope="module")
def running_node(tmp_path_factory):
    tenants = tmp_path_factory.mktemp("node") / "tenants"
    quotas = {"alice": "", "bob": "", "mallory": "", "small": BUDGET * SIZE + 4096}
    tenants.write_text("".join(f"{name} {secret_of(name).hex()} {quota}\n" for name, quota in quotas.items()))
    with Node(POOL, tenants=tenants, abandon_after="1s") as node:
        yield node


@pytest.fixture
def node(running_node):
    yield running_node
    wait_until(lambda: running_node.metric("sessions") == 0)
    assert (running_node.held(), running_node.metric("free_bytes")) == (0, POOL)


@pytest.fixture
def join(node):
    with contextlib.ExitStack() as stack:
        yield lambda name, **terms: stack.enter_context(ChunkTenant(node.port, name, **terms))


@pytest.fixture
def victim(join):
    """A chunk of alice's. Its bytes, her connections and her chains must outlive the test."""
    alice = join("alice")
    assert alice.free(alice.allocate().handle)
    chunk = alice.allocate()
    assert alice.write(chunk, b"precious")
    yield chunk
    assert all(alice.read(chunk, channel=channel) == b"precious" for channel in range(3))
    assert alice.free(chunk.handle)
    assert alice.allocate().handle


def fill(tenant, by_chain=True):
    taken = []
    while (chunk := tenant.allocate(by_chain)).handle:
        taken.append(chunk)
    return taken, chunk.shortage


@BY
def test_each_queue_pair_has_its_own_window_on_exactly_the_chunk(join, by_chain):
    alice = join("alice")
    _, chunk, _ = (alice.allocate(by_chain) for _ in range(3))
    assert alice.write(chunk, b"last", channel=1, offset=SIZE - 4)
    assert alice.read(chunk, 4, channel=2, offset=SIZE - 4) == b"last"
    assert alice.read(chunk, 4, offset=SIZE - 3) is None
    assert alice.read(chunk._replace(address=chunk.address - 1)) is None
    assert alice.attempt(1, wire.READ, chunk.key_on(0), chunk.address, 8) == wire.ACCESS_ERROR
    assert alice.read(chunk, channel=3) is None


def test_management_and_access_queue_pairs_are_kept_apart(join):
    alice = join("alice")
    chunk = alice.allocate()
    assert alice.attempt(0, wire.SEND, 0, 0, 4, bytes(4)) == wire.BAD_REQUEST
    for channel in (chunks.ALLOCATING, chunks.FREEING):
        assert alice.attempt(channel, wire.READ, chunk.key_on(-1), chunk.address, 4) == wire.BAD_REQUEST
        assert alice.attempt(channel, wire.SEND, 0, 0, 8, bytes(8)) == wire.BAD_REQUEST
    assert alice.survey() == {chunk.handle}


def test_the_requests_behind_an_error_are_flushed(join):
    alice = join("alice")
    chunk = alice.allocate()
    writes = [(0, chunk.key, b"kept"), (1, chunk.key + 1, b"fail"), (2, chunk.key, b"late")]
    line = alice.line(0)
    line.socket.sendall(
        b"".join(
            struct.pack("<IIIIQ", wire.WRITE, n, key, 4, chunk.address) + data for n, key, data in writes
        )
    )
    assert line.until_closed() == struct.pack("<IIII", 0, wire.DONE, 1, wire.ACCESS_ERROR)
    assert alice.read(chunk, 4, channel=1) == b"kept"


def test_the_chains_leave_the_control_threads_idle(node, join):
    alice = join("alice")
    assert all(alice.free(alice.allocate().handle) for _ in range(50))
    before = node.metric("control_cpu_seconds_total")
    for _ in range(600):  # the tags go round
        assert alice.free(alice.allocate().handle)
    assert node.metric("control_cpu_seconds_total") == before
    assert alice.free(alice.allocate(False).handle, False)
    wait_until(lambda: node.metric("control_cpu_seconds_total") > before)


def test_no_tag_reads_writes_or_frees_anothers_chunk(join, victim):
    mallory = join("mallory")
    mallory.allocate()
    for tag in range(256):
        guess = victim._replace(key=victim.key & ~0xFF | tag, handle=victim.handle & ~0xFF | tag)
        assert mallory.read(guess, channel=tag % 3) is None
        assert mallory.read(guess) is None
        assert not mallory.write(guess, b"ruined")
        assert not mallory.free(guess.handle)
        assert not mallory.free(guess.handle, by_chain=False)
        assert not mallory.offer(guess, WHOLE, "mallory")
    for handle in (0, 1, 0xFFFF_FF00, 0x7FFF_FFFF):
        assert not mallory.free(handle)
        assert not mallory.free(handle, by_chain=False)


@BY
def test_a_stale_key_reaches_nothing_of_the_next_owners(join, by_chain):
    mallory, bob = join("mallory"), join("bob")
    stale = fill(mallory, by_chain)[0][7]
    assert mallory.write(stale, b"left behind", offset=SIZE - 11)
    assert mallory.free(stale.handle, by_chain)
    chunk = bob.allocate(by_chain)
    assert chunk.address == stale.address
    assert bob.read(chunk, 11, offset=SIZE - 11) == bytes(11)
    assert bob.write(chunk, b"precious")
    for known in (stale, chunk):
        assert mallory.read(known) is None
        assert not mallory.write(known, b"ruined")
        assert not mallory.free(known.handle, by_chain)
    assert bob.read(chunk) == b"precious"


@BY
def test_a_chunk_cannot_be_freed_twice(node, join, by_chain):
    mallory = join("mallory")
    first = fill(mallory, by_chain)[0][0]
    assert mallory.free(first.handle, by_chain)
    assert not mallory.free(first.handle, by_chain)
    again, _ = fill(mallory, by_chain)
    assert [chunk.address for chunk in again] == [first.address]
    assert not mallory.free(first.handle, by_chain)
    assert node.held() == POOL


def test_reads_that_are_left_waiting_hold_up_no_free_and_see_nothing_later(join):
    mallory, bob = join("mallory"), join("bob")
    chunk = fill(mallory)[0][0]
    line = mallory.line(0)
    line.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    line.socket.sendall(
        b"".join(struct.pack("<IIIIQ", wire.READ, n, chunk.key, 4096, chunk.address) for n in range(2500))
    )
    line.socket.recv(1, socket.MSG_PEEK)
    assert mallory.free(chunk.handle)
    assert bob.write(bob.allocate(), b"precious" * 512)
    assert b"precious" not in line.until_closed()


@BY
def test_a_budget_covers_all_of_a_tenants_sessions(node, join, victim, by_chain):
    one, two = join("small"), join("small")
    first = one.allocate(by_chain)
    taken, shortage = fill(two, by_chain)
    assert (len(taken), shortage) == (BUDGET - 1, chunks.QUOTA)
    assert all(one.allocate(chain).shortage == chunks.QUOTA for chain in (True, False) * 50)
    assert one.ask(SIZE)[1::2] == (0, chunks.QUOTA)
    assert node.metric("tenant_held_bytes", "small") == BUDGET * SIZE
    assert one.free(first.handle, by_chain)
    assert two.allocate(by_chain).handle


def test_an_empty_queue_is_detected_and_recovers(node, join):
    alice, bob = join("alice"), join("bob")
    taken, shortage = fill(alice)
    assert (len({chunk.address for chunk in taken}), shortage) == (POOL // SIZE, chunks.SPACE)
    before = node.metric("empty_queues_total")
    assert [bob.allocate().shortage for _ in range(3)] == [chunks.CONTENDED] * 3
    assert (node.metric("empty_queues_total"), bob.available()) == (before + 3, 0)
    assert all(alice.free(chunk.handle) for chunk in taken[:2])
    assert bob.available() == 2 * SIZE
    assert len(fill(bob)[0]) == 2


def test_memory_moves_between_chunk_sizes_and_grants(join):
    alice, bob = join("alice"), join("bob", chunk_bytes=MIB)
    assert all(alice.free(chunk.handle) for chunk in fill(alice)[0])
    assert bob.free(bob.allocate().handle)
    assert alice.ask(POOL)[1] == POOL
    assert bob.allocate().shortage == chunks.CONTENDED


def test_a_crashed_owners_chunks_are_reclaimed_and_zeroed(node, join):
    bob, doomed = join("bob"), ChunkTenant(node.port, "alice")
    doomed.offer(doomed.allocate(by_chain=False), WHOLE, "bob")
    assert all(doomed.write(chunk, b"precious") for chunk in fill(doomed)[0])
    doomed.crash()
    wait_until(lambda: node.held() == 0)
    assert [bob.read(chunk) for chunk in fill(bob)[0]] == [ZEROS] * (POOL // SIZE)


def test_windows_and_the_list_of_chunks_outlast_a_connection(node, join):
    old = ChunkTenant(node.port, "alice")
    taken = [old.allocate() for _ in range(60)]
    assert old.write(taken[0], b"precious")
    old.crash()
    new = join("alice", session=old.id)
    assert new.read(taken[0]) == b"precious"
    assert new.survey() == {chunk.handle for chunk in taken}


def test_a_chunk_is_handed_over_whole_to_the_tenant_named(node, join):
    alice, bob, mallory = join("alice"), join("bob", channels=1), join("mallory")
    chunk = alice.allocate()
    assert alice.write(chunk, b"precious")
    assert not bob.claim(alice, chunk).handle
    assert alice.offer(chunk, WHOLE, "bob")
    assert not mallory.claim(alice, chunk).handle
    assert not bob.claim(alice, chunk, bytes(16)).handle
    assert not join("bob", chunk_bytes=2 * SIZE).claim(alice, chunk).handle
    assert not alice.free(chunk.handle)

    given = bob.claim(alice, chunk)
    assert (given.address, given.read_only) == (chunk.address, 0)
    assert alice.read(chunk) is None
    assert not alice.offer(chunk, NOTHING, "")
    assert not alice.free(chunk.handle, by_chain=False)
    assert not bob.claim(alice, chunk).handle
    assert bob.read(given) == b"precious"
    assert bob.write(given, b"changed")
    assert [node.metric("tenant_held_bytes", name) for name in ("alice", "bob")] == [0, SIZE]


def test_an_offer_can_be_withdrawn_and_a_claim_needs_room_in_the_budget(join):
    alice, small = join("alice"), join("small")
    chunk = alice.allocate()
    own, _ = fill(small)
    assert alice.offer(chunk, WHOLE, "small")
    assert small.claim(alice, chunk).shortage == chunks.QUOTA
    assert small.free(own[0].handle)
    assert alice.offer(chunk, NOTHING, "")
    assert not small.claim(alice, chunk).handle
    assert alice.write(chunk, b"still mine")


def test_a_reader_cannot_write_or_give_away_and_keeps_the_bytes_after_the_owner(join):
    alice, bob = join("alice"), join("bob")
    chunk = alice.allocate()
    assert alice.write(chunk, b"precious")
    assert alice.offer(chunk, READ_ONLY, "bob")
    view = bob.claim(alice, chunk)
    assert view.read_only
    assert not bob.write(view, b"ruined")
    assert not bob.offer(view, WHOLE, "bob")
    assert not bob.free(view.handle)
    assert alice.free(chunk.handle, by_chain=False)
    assert chunk.address not in {each.address for each in fill(alice)[0]}
    assert bob.read(view) == b"precious"
    assert bob.free(view.handle, by_chain=False)
    assert alice.read(alice.allocate()) == ZEROS


def test_a_chunk_with_readers_is_not_handed_over_whole(join):
    mallory, spy, alice = join("mallory"), join("mallory"), join("alice")
    chunk = mallory.allocate()
    assert mallory.offer(chunk, READ_ONLY, "mallory")
    view = spy.claim(mallory, chunk)
    assert mallory.offer(chunk, WHOLE, "alice")
    assert not alice.claim(mallory, chunk).handle
    assert spy.free(view.handle, by_chain=False)
    assert alice.claim(mallory, chunk).handle


def test_churn_in_small_chunks_leaves_room_for_large_ones(join):
    mallory = join("mallory")
    for turn in range(2 * POOL // SIZE):
        chunk = mallory.allocate()
        assert turn % 16 == 0 or mallory.free(chunk.handle)
    assert join("alice", chunk_bytes=MIB).allocate().handle


def test_a_sessions_refusals_cause_none_in_the_tenants_other_sessions(join):
    modest, greedy = join("small"), join("small", chunk_bytes=MIB)
    line, count = greedy.line(chunks.ALLOCATING), 1000
    for first in range(0, 100 * count, count):
        line.socket.sendall(
            b"".join(struct.pack("<IIIIQI", wire.SEND, first + n, 0, 4, 0, 0) for n in range(count))
        )
        for _ in range(5):
            assert modest.free(modest.allocate().handle)
        line.receive(32 * count)


@pytest.mark.parametrize("terms", [(0, 1), (5000, 1), (4096, 0), (4096, 2), (MIB, 33), (2**31, 1)])
def test_impossible_terms_cost_only_their_connection(node, victim, terms):
    with wire.Session(node.port, "mallory", secret_of("mallory")) as session:
        session.socket.sendall(session.signed(chunks.OPEN, struct.pack("<QQ", *terms)))
        assert session.until_closed() == b""
    with wire.Session(node.port, "mallory", secret_of("mallory"), session=session.id) as resumed:
        resumed.leave()


@dataclass(eq=False)
class Hold:
    tenant: ChunkTenant
    chunk: chunks.Chunk
    by_chain: bool


@pytest.mark.parametrize("seed", range(3))
def test_each_chunk_always_has_one_owner_or_none(node, join, seed):
    size, generator = 128 * KIB, random.Random(seed)
    tenants = [join(name, chunk_bytes=size) for name in ("alice", "alice", "bob", "mallory")]
    holds, ended, contents = [], [], {}

    def end(hold):
        holds.remove(hold)
        ended.append(hold)
        if all(other.chunk.address != hold.chunk.address for other in holds):
            del contents[hold.chunk.address]

    def allocate(tenant):
        by_chain = generator.random() < 0.7
        chunk = tenant.allocate(by_chain)
        assert bool(chunk.handle) == (len(contents) < POOL // size)
        if chunk.handle:
            assert chunk.address not in contents
            contents[chunk.address] = ZEROS
            holds.append(Hold(tenant, chunk, by_chain))

    def use(tenant, hold, allowed):
        assert tenant.read(hold.chunk, channel=generator.randrange(3)) == (
            contents[hold.chunk.address] if allowed else None
        )
        written = tenant.write(hold.chunk, data := generator.randbytes(8))
        assert written == (allowed and not hold.chunk.read_only)
        if written:
            contents[hold.chunk.address] = data

    def free(tenant, hold, allowed):
        by_chain = generator.random() < 0.5
        freed = tenant.free(hold.chunk.handle, by_chain)
        assert freed == (allowed and (hold.by_chain or not by_chain))
        if freed:
            end(hold)

    def give(tenant, hold, allowed):
        receiver = generator.choice([other for other in tenants if other is not tenant])
        gift = generator.choice([WHOLE, READ_ONLY])
        offered = tenant.offer(hold.chunk, gift, receiver.name)
        assert offered == (allowed and not (hold.chunk.read_only and gift == WHOLE))
        if offered:
            hold.by_chain = False
            claimed = receiver.claim(tenant, hold.chunk)
            is_shared = sum(other.chunk.address == hold.chunk.address for other in holds) > 1
            assert bool(claimed.handle) == (gift == READ_ONLY or not is_shared)
            if claimed.handle:
                holds.append(Hold(receiver, claimed, False))
            if claimed.handle and gift == WHOLE:
                end(hold)

    for _ in range(1500):
        if not holds or generator.random() < 0.2:
            allocate(generator.choice(tenants))
        else:
            hold = generator.choice(ended[-20:] if ended and generator.random() < 0.15 else holds)
            tenant = hold.tenant if generator.random() < 0.8 else generator.choice(tenants)
            generator.choice([use, use, free, free, give])(
                tenant, hold, hold in holds and tenant is hold.tenant
            )
        owned = [hold.chunk.address for hold in holds if not hold.chunk.read_only]
        assert len(set(owned)) == len(owned)
        tenant = generator.choice(tenants)
        assert tenant.survey() == {hold.chunk.handle for hold in holds if hold.tenant is tenant}
    assert len(ended) > 100
    assert node.metric("free_bytes") == POOL - len(contents) * size
