"""Copies that have gone bad unseen, and what scrubs, rebuilds and drains make of them."""

import contextlib

import pytest

from farseal.units import MIB
from helpers import SLOT, pages, run_farseal
from memnodes import EXTENT, Node, Tenant, wait_until, wait_until_protected
from relay import Relay

PAGES = 700
POOL = 12 * MIB
PIECE = 152  # a node of a counter tree


@pytest.fixture
def start_node(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(**options):
            pool = tmp_path / f"pool-{len(list(tmp_path.iterdir()))}"
            node = stack.enter_context(Node(POOL, backing=pool, **options))
            node.pool = pool
            return node

        yield start


@contextlib.contextmanager
def opened(node):
    """Its pool. The node is frozen meanwhile, or a scrub could finish with half of the damage yet to come."""
    node.freeze()
    with node.pool.open("r+b", buffering=0) as file:
        yield file
    node.thaw()


def spoil(node, slots=range(255)):
    """In every chunk."""
    with opened(node) as file:
        for chunk in range(0, POOL, EXTENT):
            for slot in slots:
                file.seek(chunk + slot * SLOT + 100)
                file.write(b"spoilt")


def spoil_every_other(node, parity):
    """Of the pages, or of the tree nodes of one slot. Those leave a slot's last bytes unused."""
    data = node.pool.read_bytes()
    with opened(node) as file:
        for chunk in range(0, POOL, EXTENT):
            holds_trees = data[chunk + 27 * PIECE : chunk + SLOT] == bytes(8)
            size = PIECE if holds_trees else SLOT
            for at in range(parity, 27 if holds_trees else 255, 2):
                file.seek(chunk + at * size + 100)
                file.write(b"spoilt")


def drain(node):
    assert run_farseal("drain", node.url).returncode == 0


def wait_until_sound(counter, repaired_before=0):
    wait_until(lambda: counter("repaired_pages") > repaired_before)
    wait_until_protected(counter)


@pytest.mark.parametrize(
    ("host", "paging"),
    [
        ("linux", {"crypto": "aesni", "cipher": "aes-gcm"}),
        ("linux", {"crypto": "none"}),
        ("unikernel", {"crypto": "rnic"}),
    ],
)
def test_the_scrub_repairs_an_idle_programs_copies(host, paging, start_node):
    bad, good = start_node(), start_node()
    with pages(host, local_bytes=MIB, memnodes=(bad.url, good.url), replicas=2, **paging) as program:
        program.do("map", PAGES)
        program.do("fill", 1)
        program.do("check", 1)
        wait_until_protected(lambda name: program.node.counters()[name])
        spoil(bad)
        wait_until_sound(lambda name: program.node.counters()[name])
        good.kill()
        program.do("check", 1)


def test_two_copies_with_different_bad_pages_and_tree_nodes_make_a_good_one(start_node, capfd):
    one, other = start_node(), start_node()
    paging = {"memnodes": (one.url, other.url), "replicas": 2, "freshness": "tree", "tree_cache_bytes": 4096}
    with pages("linux", local_bytes=MIB // 4, **paging) as program:
        program.do("map", 2000)
        program.do("fill", 1)
        program.do("check", 1)
        assert program.node.counters()["tree_writebacks"] > 2
        wait_until_protected(lambda name: program.node.counters()[name])
        spoil_every_other(one, 0)
        spoil_every_other(other, 1)
        log = ""

        def both_are_named():
            nonlocal log
            log += capfd.readouterr().err
            return all(f"{node.url} returned" in log for node in (one, other))

        wait_until(both_are_named)
        wait_until_sound(lambda name: program.node.counters()[name])
        assert program.node.counters()["ruined_pages"] == 0
        one.kill()
        fetched = program.node.counters()["tree_fetches"]
        program.do("check", 1)
        assert program.node.counters()["tree_fetches"] > fetched


def test_a_drain_of_the_bad_node_leaves_good_copies(start_node):
    bad, *good = group = [start_node() for _ in range(3)]
    with Tenant(group, replicas=2) as tenant:
        tenant.fill(2 * PAGES)
        tenant.do("check", 1)
        wait_until_protected(tenant.counter)
        spoil(bad)
        drain(bad)
        wait_until_protected(tenant.counter)
        good[0].kill()
        tenant.do("check", 1)
        assert tenant.counter("integrity_failures") == 0
        blamed = [line for line in tenant.errors().splitlines() if "integrity" in line]
        assert blamed
        assert all(bad.url in line for line in blamed)


def test_a_rebuild_takes_each_page_from_a_good_copy(start_node):
    *spoilt, restarted = group = [start_node() for _ in range(3)]
    with Tenant(group, replicas=3) as tenant:
        tenant.fill(PAGES)
        tenant.do("check", 1)
        wait_until_protected(tenant.counter)
        restarted.kill()
        for parity, node in enumerate(spoilt):
            spoil(node, range(parity, 255, 2))
        start_node(listen=restarted.url)
        tenant.wait_for_rebuild()
        for node in spoilt:
            node.kill()
        tenant.do("check", 1)
        assert tenant.counter("integrity_failures") == 0


def test_a_page_with_no_good_copy_is_blamed_on_the_node_that_spoilt_it(start_node):
    bad, heir = start_node(), start_node()
    with Tenant([bad, heir]) as tenant:
        tenant.fill(PAGES)
        tenant.do("check", 1)
        spoil(bad, [7])
        drain(bad)
        assert tenant.counter("ruined_pages") > 0
        assert tenant.counter("unprotected_bytes") > 0
        assert f"{bad.url} returned altered" in tenant.last_words("check", 1, 0)
        assert heir.url not in tenant.errors()


def test_later_bad_pages_are_repaired_and_reported_too(start_node):
    bad, good = start_node(), start_node()
    with Tenant([bad, good], replicas=2) as tenant:
        tenant.fill(PAGES)
        tenant.do("check", 1)
        for _ in range(3):
            wait_until_protected(tenant.counter)
            repaired = tenant.counter("repaired_pages")
            spoil(bad)
            tenant.do("check", 1)
            wait_until_sound(tenant.counter, repaired)
        wait_until(lambda: f"{bad.url} returned more pages that failed" in tenant.errors())
        assert tenant.errors().count("integrity") < 10 < tenant.counter("repaired_pages")
        good.kill()
        tenant.do("check", 1)


def test_a_copy_that_cannot_be_repaired_is_replaced(start_node):
    bad, *good = (start_node() for _ in range(3))
    with Relay(bad.port) as relay, Tenant([relay, *good], replicas=2) as tenant:
        tenant.fill(PAGES)
        tenant.do("check", 1)
        # Of ciphertext, in which no header can have so many bytes that are not zero.
        relay.alter = lambda data: data[:-1] + bytes([data[-1] ^ (len(data) > 64 and all(data[-9:]))])
        tenant.do("check", 1)
        tenant.wait_for_rebuild()
        assert tenant.counter("ruined_pages") == 0


@pytest.mark.parametrize("sequel", ["it is read", "it recovers", "it is replaced"])
def test_a_copy_that_has_missed_writes_still_supplies_its_other_pages(sequel, start_node):
    bad, slow, spare = (start_node() for _ in range(3))
    with Relay(slow.port) as relay, Tenant([bad, relay, spare], 2, timeout=5, local=MIB // 4) as tenant:
        tenant.do("map", 200)  # in one extent
        spare.kill()
        tenant.do("fill", 1)
        wait_until_protected(tenant.counter)
        relay.delay = 0.15  # so that it stays slow
        slow.freeze()
        tenant.do("check", 1)  # which writes out the last pages
        wait_until(lambda: tenant.counter("unprotected_bytes"))
        spoil(bad, [7])
        slow.thaw()
        if sequel == "it recovers":
            relay.delay = 0
            wait_until_sound(tenant.counter)
            bad.kill()
        elif sequel == "it is replaced":
            start_node(listen=spare.url)
            wait_until(lambda: tenant.counter("rebuilt_bytes") and not tenant.counter("unprotected_bytes"))
            bad.kill()
            slow.kill()
        tenant.do("check", 1)
        assert tenant.counter("ruined_pages") == 0


def test_the_scrub_remembers_a_bad_page_that_it_cannot_confirm_while_a_write_is_stuck(start_node):
    node = start_node()
    with Relay(node.port) as relay, Tenant([relay], timeout=600, local=MIB // 4) as tenant:
        tenant.fill(200)
        written = node.metric("tenant_written_bytes_total")
        relay.muted_channels = range(1, 64)  # all but the scrub's
        tenant.say("evict", 64, 0)
        wait_until(lambda: node.metric("tenant_written_bytes_total") > written)
        spoil(node, [7])
        wait_until(lambda: "short of sound copies" in tenant.errors(), 20)


def test_the_scrub_raises_no_alarm_while_pages_are_written_and_freed(start_node):
    group = [start_node(), start_node()]
    with Tenant(group, replicas=2, local=MIB // 4) as tenant:
        while tenant.counter("scrubbed_bytes") < 2 * EXTENT:
            tenant.do("map", 200)
            for generation in range(1, 20):
                tenant.do("fill", generation)
            tenant.do("unmap")
        assert tenant.counter("repaired_pages") == tenant.counter("ruined_pages") == 0
        assert "integrity" not in tenant.errors()
