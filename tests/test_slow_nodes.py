"""Nodes that answer late, are away for a time, or have no room left."""

import time

import pytest

from farseal.units import MIB
from helpers import PAGE, pages
from memnodes import Node, Tenant, nodes, wait_until, wait_until_protected
from relay import Relay

PAGES = 700
DEFAULT = 0  # as a timeout


@pytest.mark.parametrize("crypto", ["auto", pytest.param("rnic", marks=pytest.mark.long)])
def test_a_late_replica_is_named_passed_over_and_filled_again(crypto):
    with (
        nodes(2) as (late, quick),
        Relay(late.port) as relay,
        Tenant([relay, quick], replicas=2, timeout=DEFAULT, crypto=crypto) as tenant,
    ):
        tenant.fill(PAGES)
        relay.delay = 2
        # Waiting for it even once in a hundred pages would outlast the wait for these answers.
        for generation in range(2, 10):
            tenant.do("fill", generation)
        tenant.do("check", 9)
        wait_until(lambda: f"{relay.url} is slow" in tenant.errors() and tenant.counter("unprotected_bytes"))
        relay.delay = 0.2  # still late, but well within what a heartbeat is given
        wait_until(lambda: tenant.counter("slow_nodes") == 1)
        relay.delay = 0
        tenant.wait_for_rebuild()
        quick.kill()
        tenant.do("check", 9)


@pytest.mark.long
def test_a_distant_replica_is_named_and_still_written_but_not_read():
    with nodes(2) as (distant, near), Relay(distant.port) as relay:
        relay.delay = 0.02
        with Tenant([relay, near], replicas=2, timeout=15, local=MIB // 4) as tenant:
            tenant.fill(300)
            wait_until(lambda: f"{relay.url} is slower than the others" in tenant.errors())
            tenant.do("check", 1)
            before = distant.metric("tenant_read_bytes_total") - tenant.counter("scrubbed_bytes")
            for _ in range(10):
                tenant.do("check", 1)
            assert distant.metric("tenant_read_bytes_total") - tenant.counter("scrubbed_bytes") < before + MIB
            assert tenant.counter("unprotected_bytes") == tenant.counter("rebuilt_bytes") == 0


@pytest.mark.long
def test_an_only_copy_that_answers_later_than_a_first_try_allows_is_still_reached():
    with Node() as node, Relay(node.port) as relay, Tenant([relay], timeout=DEFAULT) as tenant:
        tenant.fill(PAGES)
        relay.delay = 2.6
        wait_until(lambda: f"{relay.url} is back" in tenant.errors(), 50)
        relay.delay = 0
        tenant.do("check", 1)


@pytest.mark.long
def test_a_late_replica_is_not_given_up_for_one_that_took_the_write_and_died():
    with (
        nodes(2) as (late, doomed),
        Relay(late.port) as relay,
        Tenant([relay, doomed], replicas=2, timeout=30, local=MIB // 4) as tenant,
    ):
        tenant.fill(200)
        wait_until_protected(tenant.counter)
        written = doomed.metric("tenant_written_bytes_total")
        relay.flowing.clear()
        tenant.say("evict", 64, 0)
        wait_until(lambda: doomed.metric("tenant_written_bytes_total") > written)
        doomed.kill()
        wait_until(lambda: f"{relay.url} is slow" in tenant.errors())
        relay.cut()  # so that the write has to be sent again
        time.sleep(1)
        relay.flowing.set()
        tenant.finish()
        tenant.do("check", 1)


def test_a_node_is_not_blamed_for_the_time_that_transfers_were_queued_behind_another():
    with (
        nodes(2) as group,
        Relay(group[0].port) as away,
        Relay(group[1].port) as healthy,
        Tenant([away, healthy], timeout=10) as tenant,
    ):
        with tenant.churning(2 * PAGES, threads=8):
            wait_until(lambda: all(node.metric("tenant_read_bytes_total") > 4 * MIB for node in group))
            away.refuse()
            wait_until(lambda: f"{away.url} does not answer" in tenant.errors())
            healthy.delay = 0.1  # so that a tick finds those transfers under way
            away.is_refusing = False
            wait_until(lambda: "no longer waiting" in tenant.errors())
            healthy.delay = 0
        assert healthy.url not in tenant.errors()


def test_the_wait_for_an_only_copy_is_announced_and_ends_when_it_is_known_to_be_gone():
    with Node() as node, Tenant([node], timeout=DEFAULT) as tenant:
        tenant.fill(PAGES)
        node.kill()
        tenant.say("check", 1, 0)
        wait_until(lambda: "can stand in for it; waiting up to 60000 ms" in tenant.errors())
        with Node(listen=node.url):
            assert f"{node.url} is lost: it no longer has" in tenant.last_words()


@pytest.mark.long
def test_by_default_only_copies_outlast_outages_of_over_five_seconds():
    """One node is frozen, one is cut off, and one has its connections reset."""
    with (
        nodes(3) as (frozen, cut_off, reset),
        Relay(cut_off.port) as partition,
        Relay(reset.port) as refuser,
        Tenant([frozen, partition, refuser], timeout=DEFAULT) as tenant,
        pages("unikernel", local_bytes=MIB, memnodes=(frozen.url,)) as guest,
    ):
        guest.do("map", PAGES)
        guest.do("fill", 1)
        with tenant.churning(3 * PAGES):
            wait_until(lambda: all(node.held() > MIB for node in (cut_off, reset)))
            frozen.freeze()
            partition.flowing.clear()
            refuser.refuse()
            guest.start("fill", 2)
            time.sleep(6.5)
            frozen.thaw()
            partition.flowing.set()
            refuser.is_refusing = False
        guest.finish("fill")
        guest.do("check", 2)
        assert "waiting up to 60000 ms" in tenant.errors()


def test_never_written_pages_leave_while_the_node_has_room():
    with Node() as node, Tenant([node], local=4 * MIB) as tenant:
        tenant.fill(10 * MIB // PAGE)
        wait_until(lambda: tenant.do("check", 1) or tenant.counter("remote_bytes") >= 10 * MIB)


@pytest.mark.parametrize(
    ("host", "freshness"), [("linux", "local"), ("linux", "tree"), ("unikernel", "local")]
)
def test_a_full_node_does_not_stop_an_older_program_that_only_reads(host, freshness):
    paging = {"local_bytes": 4 * MIB, "timeout_ns": 2 * 10**9, "freshness": freshness}
    with Node("16M") as node, pages(host, memnodes=(node.url,), **paging) as older:
        older.do("map", 10 * MIB // PAGE)
        older.do("fill", 1)
        # What has left, and room for a quarter of the rest.
        wait_until(lambda: node.held() >= (9 if freshness == "tree" else 8) * MIB, 10)
        with Tenant([node], timeout=60) as newer:
            newer.do("map", 12 * MIB // PAGE)
            newer.say("fill", 1, 0)
            wait_until(lambda: node.metric("free_bytes") == 0)
            older.do("check", 1)
            older.do("evict", 8 * MIB // PAGE)  # which reads memory that was never touched
            older.do("check", 1)
            assert older.node.counters()["remote_bytes"] < 10 * MIB
            older.do("unmap")
            newer.finish()
            newer.do("check", 1)


def test_room_for_reading_is_held_on_one_replica_while_the_other_is_full():
    with (
        Node("8M") as small,
        Node("32M") as large,
        Tenant([small, large], replicas=2, local=16 * MIB) as older,
    ):
        older.fill(28 * MIB // PAGE)
        wait_until(lambda: large.held() >= older.counter("remote_bytes") + 3 * MIB)
        with Tenant([large], timeout=60) as newer:
            newer.do("map", 32 * MIB // PAGE)
            newer.say("fill", 1, 0)
            wait_until(lambda: large.metric("free_bytes") == 0)
            older.do("check", 1)
            older.do("check", 1)
