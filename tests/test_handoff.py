"""Regions handed between processes, over a network that loses, alters and replays."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from farseal import authority, native
from handoff_peers import PAGES, Peer, Wire
from helpers import PAGE, SLOT, bench_report, run_farseal
from memnodes import EXTENT, Node, Process, wait_until

# By whether the pages move. The last two are the commit and its answer.
TURNS = {False: 10, True: 12}
OPENING, ROOT, MOVED_PAGES = 4, 6, 8
MOVING = pytest.mark.parametrize("move_pages", [False, True], ids=["shared", "copied"])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    authority.create(folder / "authority")
    for name in ("alice", "bob", "carol"):
        authority.enrol(folder / "authority", name, folder / f"{name}.pem")
    with authority.serving(folder / "authority") as url:
        yield folder, url


@pytest.fixture
def node():
    with Node("128M") as running:
        yield running


@pytest.fixture
def join(site, node):
    folder, url = site
    with contextlib.ExitStack() as stack:
        yield lambda name, **paging: stack.enter_context(
            Peer(url, folder / f"{name}.pem", **{"memnodes": node.url, **paging})
        )


def flipped(data, index):
    return data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]


@MOVING
def test_ownership_moves_and_the_sender_is_stopped_if_it_looks(node, join, move_pages):
    alice, bob = join("alice"), join("bob", tree_depth=3, crypto="rnic")
    alice.make(1)
    address = alice.ask("(kept := region.array()) is None or region.address")
    assert address == (alice.ask("monitor.node_id"), 1)
    bob.start_receiving()
    with Wire(bob.url) as wire:
        alice.start_sending(bob, wire.url, move_pages=move_pages)
        assert (alice.answer(), bob.answer()) == (None, None)
    carried = b"".join(wire.turns)
    assert len(wire.turns) == TURNS[move_pages]
    assert PAGES * SLOT * move_pages < len(carried) < PAGES * SLOT * move_pages + 32768
    assert b"".join((7 * word + 1).to_bytes(8, "little") for word in (100, 101)) not in carried
    assert (alice.state, bob.state, bob.ask("(region.address, region.sender)")) == (
        "invalid",
        "valid",
        (address, "alice"),
    )
    assert bob.holds(1)
    assert bob.can_write(2)
    bob.ask("(region := None)")
    wait_until(lambda: node.held() <= 2 * EXTENT)  # the sender's trees, and its spare
    assert "has been handed to another node" in alice.last_words("int(kept[0])")


@MOVING
def test_a_copy_is_a_read_only_snapshot_that_can_be_copied_on(join, move_pages):
    alice, bob, carol = join("alice"), join("bob"), join("carol")
    alice.make(1)
    alice.give(bob, copy=True, move_pages=move_pages)
    assert (alice.state, bob.state) == ("valid", "read-only")
    assert alice.can_write(2)
    assert "not transferred" in bob.ask(f"region.send('carol', {carol.url!r})")
    alice.kill()
    bob.give(carol, copy=True, move_pages=move_pages)
    assert bob.holds(1)
    assert "is a read-only copy" in bob.last_words(
        "__import__('ctypes').memset(region.array().ctypes.data, 0, 1)"
    )
    assert carol.holds(1)


def test_pages_are_copied_between_nodes_that_share_no_memory_node(join):
    with Node() as other:
        peers = [join("alice"), join("bob", memnodes=other.url, cipher="aes-gcm"), join("carol", memnodes=())]
        peers[0].make(0)
        for seed in range(3):
            peers[seed].give(peers[(seed + 1) % 3])
            assert peers[(seed + 1) % 3].holds(seed)
            assert peers[(seed + 1) % 3].can_write(seed + 1)


@MOVING
def test_a_sparse_or_untouched_region_takes_no_room(node, join, move_pages):
    alice, bob = join("alice"), join("bob")
    alice.ask(f"(region := monitor.create({(1 << 34) + 5}))")
    alice.give(bob, move_pages=move_pages)
    bob.ask("region.array().__setitem__(-1, 9)")
    bob.give(alice, move_pages=move_pages)
    assert alice.ask(f"tuple(map(int, region.array()[[0, {PAGE}, -2, -1]]))") == (0, 0, 0, 9)
    assert node.held() <= 10 * EXTENT


@MOVING
@pytest.mark.parametrize("fault", ["lost", "altered"])
def test_there_is_one_owner_whichever_message_is_lost_or_altered(join, move_pages, fault):
    alice, bob = join("alice"), join("bob")
    for step in range(TURNS[move_pages]):

        def meddle(turn, offset, data, step=step):
            if turn != step or offset != 0:
                return data
            return None if fault == "lost" else flipped(data, len(data) - 1)

        alice.make(step)
        bob.start_receiving(60 if step > OPENING else 0.05)
        with Wire(bob.url, meddle) as wire:
            alice.start_sending(bob, wire.url, move_pages=move_pages)
            sent, received = alice.answer(), bob.answer()
        accepted = step == TURNS[move_pages] - 1
        assert (sent is None, received is None) == (accepted, accepted), (step, sent, received)
        assert (alice.state, bob.state) == (("invalid", "valid") if accepted else ("valid", "waiting"))
        owner = bob if accepted else alice
        assert owner.holds(step)
        assert owner.can_write(99)
    alice.make(1)
    alice.give(bob, move_pages=move_pages)


@MOVING
@pytest.mark.parametrize("dies", ["sender", "receiver"])
@pytest.mark.long
def test_a_region_dies_only_with_its_owner(join, move_pages, dies):
    """Each dies just after a message has been sent, and before it arrives."""
    commit = TURNS[move_pages] - 2
    survivor = join("bob" if dies == "sender" else "alice", timeout="2s")
    for step in range(OPENING + 1, TURNS[move_pages]):
        victim = join("alice" if dies == "sender" else "bob")
        alice, bob = (victim, survivor) if dies == "sender" else (survivor, victim)

        def meddle(turn, offset, data, step=step, victim=victim):
            if (turn, offset) == (step, 0):
                victim.kill()
            return data

        alice.make(step)
        bob.start_receiving()
        with Wire(bob.url, meddle) as wire:
            alice.start_sending(bob, wire.url, move_pages=move_pages)
            failure = survivor.answer()
        if dies == "sender":
            assert (bob.state, failure is None) == (("valid", True) if step >= commit else ("waiting", False))
        else:
            # A receiver that dies once it has said that it is ready may have been the owner.
            allowed = {
                commit - 1: ("valid", "read-only"),
                commit: ("read-only",),
                commit + 1: ("read-only", "invalid"),
            }
            assert alice.state in allowed.get(step, ("valid",)), failure
        assert survivor.state in ("waiting", "invalid") or survivor.holds(step)
        assert survivor.state != "valid" or survivor.can_write(99)


@pytest.mark.parametrize("accepted", [False, True])
def test_a_hand_off_in_doubt_is_read_only_until_it_is_resolved(join, accepted):
    alice, bob = join("alice", timeout="2s"), join("bob")
    alice.make(1)
    bob.start_receiving()
    with Wire(bob.url, lambda turn, _, data: None if turn == TURNS[False] - 2 + accepted else data) as wire:
        wire.is_open = False
        alice.start_sending(bob, wire.url)
        assert "is in doubt" in alice.answer()
        assert (bob.answer() is None) == accepted
        assert not accepted or bob.can_write(2)
        assert alice.ask("(region.state, region.in_doubt, region.array().flags.writeable)") == (
            "read-only",
            True,
            False,
        )
        assert alice.holds(1)
        assert "resolve that first" in alice.ask(f"region.send('bob', {bob.url!r}, copy=True)")
        wire.is_open = True
        assert alice.ask("region.resolve()") is None
    assert alice.state == "invalid" if accepted else alice.can_write(3)


def test_a_commit_that_arrives_after_the_question_about_it_is_refused(join):
    alice, bob = join("alice"), join("bob")
    outcome = []

    def hold_back(turn, _, data):
        if turn == TURNS[False] - 2:
            wire.hang_up_on_sender()
            outcome.append(alice.answer())
        return data

    alice.make(1)
    bob.start_receiving()
    with Wire(bob.url, hold_back) as wire:
        alice.start_sending(bob, wire.url)
        assert "overtaken by a later one, or given up" in bob.answer()
    assert "failed" in outcome[0]
    assert (alice.state, bob.state) == ("valid", "waiting")


def test_a_region_that_does_not_fit_is_refused(join):
    with Node("4M") as small:
        alice, bob = join("alice"), join("bob", memnodes=small.url)
        alice.ask(f"fill(region := monitor.create({8 << 20}), 1)")
        bob.start_receiving()
        alice.start_sending(bob)
        assert "have room for" in bob.answer()
        assert "have room for" in alice.answer()
        assert (alice.holds(1), bob.state) == (True, "waiting")


def test_a_bad_replica_costs_at_most_one_try_and_no_page(join, tmp_path):
    with Node(backing=tmp_path / "pool") as bad, Node() as good:
        alice, bob = join("alice", memnodes=(bad.url, good.url), replicas=2), join("bob", memnodes=bad.url)
        alice.make(1)
        with (tmp_path / "pool").open("r+b") as pool:
            for extent in range(16):
                pool.seek(extent * EXTENT + 5 * SLOT)
                pool.write(b"spoilt")
        bob.start_receiving()
        alice.start_sending(bob)
        if (sent := alice.answer()) is None:  # the scrub came first
            assert bob.answer() is None
        else:
            assert "send it again" in sent
            assert "a page failed" in bob.answer()
            alice.give(bob)
        assert bob.holds(1)


def test_a_bad_copy_of_borrowed_pages_is_found_and_replaced(join, tmp_path):
    with Node(backing=tmp_path / "pool") as bad, Node() as good:
        both = {"memnodes": (bad.url, good.url), "replicas": 2}
        alice, bob = join("alice", **both), join("bob", **both)
        alice.make(1)
        alice.give(bob)
        assert good.metric("tenant_written_bytes_total") < 1.5 * PAGES * SLOT
        with (tmp_path / "pool").open("r+b") as pool:
            for extent in range(64):
                pool.seek(extent * EXTENT + 5 * SLOT)
                pool.write(b"spoilt")
        wait_until(
            lambda: bob.counter("rebuilt_bytes") >= 2 * EXTENT and not bob.counter("unprotected_bytes")
        )
        good.kill()
        assert bob.holds(1)
        assert bob.counter("integrity_failures") == 0


def test_many_hand_offs_use_up_neither_room_nor_keys(node, join):
    alice, bob = join("alice", local="8M"), join("bob")
    alice.make(1)
    for turn in range(70):
        alice.ask(f"region.array().__setitem__({turn * PAGE}, region.array()[{turn * PAGE}])")
        alice.give(bob, copy=True)
    assert bob.holds(1)
    wait_until(lambda: node.held() <= 24 * EXTENT)


def test_a_second_hand_off_needs_no_handshake(join):
    alice, bob = join("alice"), join("bob")
    with Wire(bob.url) as wire:
        for seed in (1, 2):
            alice.make(seed)
            bob.start_receiving()
            alice.start_sending(bob, wire.url)
            assert (alice.answer(), bob.answer(), bob.holds(seed)) == (None, None, True)
    assert len(wire.turns) == 2 * TURNS[False] - OPENING


def test_a_replayed_closure_is_rejected(join):
    alice, bob = join("alice"), join("bob")
    alice.make(1)
    bob.start_receiving()
    with Wire(bob.url) as first:
        alice.start_sending(bob, first.url, copy=True, move_pages=True)
        assert (alice.answer(), bob.answer()) == (None, None)
    assert alice.can_write(2)

    for stale in (ROOT, MOVED_PAGES):  # within a fresh, genuine connection

        def substitute(turn, offset, data, stale=stale):
            return (
                bytes(first.turns[turn][offset : offset + len(data)]).ljust(len(data))
                if turn == stale
                else data
            )

        bob.start_receiving()
        with Wire(bob.url, substitute) as wire:
            alice.start_sending(bob, wire.url, move_pages=True)
            assert "failed its integrity check" in bob.answer()
            assert "failed" in alice.answer()

    bob.start_receiving(0.5)
    with (
        socket.create_connection(("127.0.0.1", int(bob.url.rpartition(":")[2]))) as replay,
        contextlib.suppress(OSError),
    ):
        replay.sendall(b"".join(first.turns[::2]))
    assert "no region has come" in bob.answer()
    assert alice.holds(2)


def test_reordered_pages_and_altered_tree_nodes_are_rejected(join):
    def swap_pages(turn, offset, data):
        swaps = (turn, offset) == (MOVED_PAGES, 0)
        return data[SLOT : 2 * SLOT] + data[:SLOT] + data[2 * SLOT :] if swaps else data

    def alter_a_node(turn, _, data):
        return data.replace(b"\1\0" * 8, b"\2\0" * 8) if turn == ROOT else data

    alice, bob = join("alice"), join("bob")
    alice.make(1)
    for meddle, cause in ((swap_pages, "a page failed"), (alter_a_node, "a tree node failed")):
        bob.start_receiving()
        with Wire(bob.url, meddle) as wire:
            alice.start_sending(bob, wire.url, move_pages=True)
            assert cause in bob.answer()
            assert cause in alice.answer()
    assert alice.holds(1)


def test_a_closure_goes_only_to_the_machine_named_under_our_authority(join, tmp_path):
    alice, bob, carol = join("alice"), join("bob"), join("carol")
    alice.make(1)
    alice.start_sending(bob, carol.url)
    assert "the node there is carol" in alice.answer()
    authority.create(tmp_path / "other")
    authority.enrol(tmp_path / "other", "bob", tmp_path / "bob.pem")
    with authority.serving(tmp_path / "other") as url, Peer(url, tmp_path / "bob.pem") as impostor:
        alice.start_sending(impostor)
        assert "not from our authority" in alice.answer()
        impostor.make(2)
        impostor.start_sending(alice)
        assert "failed" in impostor.answer()
    assert alice.can_write(3)


def test_misuse_is_an_error_and_changes_nothing(join):
    alice = join("alice")
    alice.make(1)
    for call, cause in {
        "monitor.create(0)": "cannot have 0 bytes",
        "region.receive(0)": "only a waiting region",
        "region.send('bob', 'nowhere')": "is not tcp://HOST:PORT",
        "region.array('S7000')": "not a whole number",
        "monitor.expect().array()": "has no bytes",
        "monitor.expect().send('alice', monitor.url)": "holds nothing",
        "monitor.receive(0.01)": "no region has come",
    }.items():
        assert cause in alice.ask(call)
    assert alice.can_write(2)
    assert "not sealed" in join("bob", crypto="none").refusal


def test_the_authority_admits_by_certificate_and_measurement(site, tmp_path):
    ours, machine = tmp_path / "ours", tmp_path / "dave.pem"
    assert run_farseal("authority", "create", ours).returncode == 0
    assert b"not a new or empty folder" in run_farseal("authority", "create", ours).stderr
    assert run_farseal("authority", "enrol", ours, "dave", "--out", machine).returncode == 0
    assert run_farseal("authority", "enrol", ours, "erin", "--out", machine).returncode == 1
    assert machine.stat().st_mode & 0o077 == 0

    def outcome(file):
        with Peer(url, file) as peer:
            return peer.refusal or peer.ask("monitor.node_id")

    ids = []
    for _ in range(2):
        with Process(
            [native.built("bin/farseal"), "authority", "serve", ours, "--listen", "tcp://127.0.0.1:0"]
        ) as server:
            url = server.read_line().split()[-1]
            ids.append(outcome(machine))
            assert "did not admit" in outcome(site[0] / "alice.pem")
            (ours / "measurements").write_text("format 1\n")
            assert "is not allowed" in outcome(machine)
            assert run_farseal("authority", "allow", ours).returncode == 0
            ids.append(outcome(machine))
    assert ids == [2, 3, 4, 5]

    # A stranger who knows our authority's certificate.
    begin = "-----BEGIN CERTIFICATE-----"
    stranger = (
        (site[0] / "alice.pem").read_text().rpartition(begin)[0]
        + begin
        + machine.read_text().rpartition(begin)[2]
    )
    (tmp_path / "stranger.pem").touch(0o600)
    (tmp_path / "stranger.pem").write_text(stranger)
    with authority.serving(ours) as url:
        assert "did not admit" in outcome(tmp_path / "stranger.pem")
        (ours / "last-id").write_text("")
        assert "is damaged" in outcome(machine)


@pytest.mark.parametrize("flags", [(), ("--move-pages",)])
@pytest.mark.parametrize("example", ["word_count", "pagerank"])
def test_the_examples_agree_with_a_single_process(example, flags):
    root = Path(__file__).parent.parent
    environment = {**os.environ, "PYTHONPATH": str(root / "cli")}
    command = [sys.executable, root / "apps" / "handoff" / f"{example}.py", *flags]
    result = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=200, check=False
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.endswith("the same as in a single process\n")


@pytest.mark.long
@pytest.mark.longest
def test_the_benchmark_gives_its_cases():
    cases = bench_report("handoff")["cases"]
    for case in ("shared_node", "copied", "channel", "plain", "first_read.copied"):
        assert (cases[case]["unit"], cases[case]["value"] > 0) == ("ms", True)
