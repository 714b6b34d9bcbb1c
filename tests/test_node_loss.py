"""Several nodes, and what a program sees when they die, freeze, lie or are drained."""

import contextlib
import time
from pathlib import Path

import pytest

from farseal.units import MIB
from helpers import PAGE, SLOT, pages, run_farseal
from memnodes import EXTENT, REPLICAS_TIMEOUT, Node, Tenant, nodes, wait_until, wait_until_protected
from relay import Relay

PAGES = 2048


def wait_for_writes(node, count=300):
    """So that what follows happens in the middle of them."""
    start = node.metric("tenant_written_bytes_total")
    wait_until(lambda: node.metric("tenant_written_bytes_total") > start + count * SLOT)


def wait_for_copies(survivors, copies):
    """All the extents have been written or rebuilt on these."""
    wait_until(lambda: sum(node.held() for node in survivors) >= copies * PAGES * SLOT)


def corrupt(pool):
    with pool.open("r+b") as file:
        for at in range(100, pool.stat().st_size - PAGE, SLOT // 2):
            file.seek(at)
            file.write(b"not this")


def test_pages_are_striped_evenly():
    with nodes(3) as group, Tenant(group) as tenant:
        tenant.fill(3 * PAGES)
        tenant.do("check", 1)
        held = [node.held() for node in group]
        assert max(held) - min(held) <= 2 * EXTENT
        assert sum(held) < 1.25 * 3 * PAGES * SLOT
        assert all(node.metric("tenant_read_bytes_total") > PAGES * PAGE // 2 for node in group)


def test_a_node_is_connected_before_its_first_page():
    def connections(node):
        sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        established = "01"
        return sum(each[1].endswith(f":{node.port:04X}") and each[3] == established for each in sockets)

    with nodes(3) as group, Tenant(group) as tenant:
        tenant.fill(MIB // PAGE + 64)
        wait_until(lambda: any(node.metric("tenant_written_bytes_total") for node in group))
        assert not all(node.metric("tenant_written_bytes_total") for node in group)
        control = 1
        wait_until(lambda: all(connections(node) > control for node in group), 20)


def test_a_full_node_is_passed_over():
    with Node("2M") as small, Node() as large, Tenant([small, large]) as tenant:
        tenant.fill(PAGES)
        tenant.do("check", 1)
        assert small.held() == 2 * EXTENT


@pytest.mark.parametrize(("mishap", "crypto"), [("kill", "auto"), ("kill", "rnic"), ("freeze", "auto")])
def test_two_nodes_are_lost_in_turn_in_the_middle_of_writes(mishap, crypto):
    timeout = 2 if mishap == "freeze" else REPLICAS_TIMEOUT
    with nodes(3) as group, Tenant(group, replicas=2, timeout=timeout, crypto=crypto) as tenant:
        with tenant.churning(PAGES):
            wait_for_copies(group, 2)
            wait_for_writes(group[0])
            getattr(group[0], mishap)()
            wait_for_copies(group[1:], 2)
            wait_for_writes(group[1])
        tenant.wait_for_rebuild()
        with tenant.churning(PAGES):
            wait_for_writes(group[1])
            getattr(group[1], mishap)()
            wait_until(lambda: group[1].url in tenant.errors())
            wait_for_writes(group[2])
        wait_until(lambda: tenant.counter("nodes_lost") == 2)
        assert tenant.counter("unprotected_bytes") > 0
        assert group[0].url in tenant.errors()


def test_a_guest_outlives_a_node():
    with nodes(2) as group:
        urls = tuple(node.url for node in group)
        with pages(
            "unikernel", local_bytes=MIB, fetch="yield", crypto="rnic", memnodes=urls, replicas=2
        ) as guest:
            guest.do("map", PAGES)
            guest.do("fill", 1)
            wait_until_protected(lambda name: guest.node.counters()[name])
            group[0].kill()
            guest.do("check", 1)
            guest.do("fill", 2)
            guest.do("check", 2)
            guest.do("nodes_lost", 1)


def test_a_node_that_thaws_serves_no_stale_page():
    with nodes(2) as group, Tenant(group, replicas=2, timeout=1) as tenant:
        tenant.fill(PAGES)
        wait_until_protected(tenant.counter)
        group[0].freeze()
        tenant.do("fill", 2)
        group[0].thaw()
        tenant.wait_for_rebuild()
        group[1].kill()
        tenant.do("check", 2)
        assert tenant.counter("integrity_failures") == 0


def test_a_node_that_restarts_is_filled_again():
    with nodes(2) as group, Tenant(group, replicas=2) as tenant:
        tenant.fill(PAGES)
        wait_until_protected(tenant.counter)
        group[0].kill()
        with Node(listen=group[0].url):
            tenant.wait_for_rebuild()
            group[1].kill()
            tenant.do("check", 1)


@pytest.mark.parametrize("crypto", ["auto", "rnic"])
def test_bad_pages_are_read_from_the_other_copy_and_repaired(crypto, tmp_path):
    with (
        Node("16M", backing=tmp_path / "pool") as liar,
        nodes(2) as honest,
        Tenant([liar, *honest], replicas=2, crypto=crypto) as tenant,
    ):
        tenant.fill(PAGES)
        wait_until_protected(tenant.counter)
        liar.freeze()  # or a scrub could finish with half of the damage yet to come
        corrupt(tmp_path / "pool")
        liar.thaw()
        tenant.do("check", 1)
        wait_until(lambda: liar.url in tenant.errors())
        wait_until(lambda: tenant.counter("repaired_pages") and not tenant.counter("unprotected_bytes"))
        honest[0].kill()
        tenant.do("check", 1)


@pytest.mark.parametrize("replicas", [1, 2])
def test_with_every_copy_bad_the_program_stops(replicas, tmp_path):
    pools = [tmp_path / str(number) for number in range(replicas)]
    with contextlib.ExitStack() as stack:
        group = [stack.enter_context(Node("16M", backing=pool)) for pool in pools]
        tenant = stack.enter_context(Tenant(group, replicas=replicas))
        tenant.fill(PAGES)
        for pool in pools:
            corrupt(pool)
        message = tenant.last_words("check", 1, 0)
        assert all(word in message for word in ("integrity", "page", *(node.url for node in group)))


@pytest.mark.parametrize("crypto", ["auto", "rnic"])
@pytest.mark.parametrize("mishap", ["kill", "freeze"])
def test_with_no_copy_left_the_program_stops_and_names_the_node(mishap, crypto):
    with nodes(2) as group, Tenant(group, timeout=0.5, crypto=crypto) as tenant:
        tenant.fill(PAGES)
        getattr(group[1], mishap)()
        message = tenant.last_words("check", 1, 0)
        assert f"{group[1].url} has been silent for 500 ms (--timeout)" in message
        assert group[0].url not in message


def test_a_restarted_node_is_known_to_have_lost_the_memory():
    with Node() as node, Tenant([node], timeout=200) as tenant:
        tenant.fill(PAGES)
        node.kill()
        with Node(listen=node.url):
            assert "no longer has this program's memory" in tenant.last_words("check", 1, 0)


def test_a_pause_shorter_than_the_timeout_loses_nothing():
    with Node() as node, Tenant([node], timeout=60) as tenant, tenant.churning(PAGES):
        wait_for_writes(node)
        node.freeze()
        time.sleep(0.5)
        node.thaw()
        wait_for_writes(node)


@pytest.mark.parametrize("crypto", ["auto", "rnic"])
@pytest.mark.parametrize("only_data", [True, False])
def test_broken_connections_are_made_again(only_data, crypto):
    with Node() as node, Relay(node.port) as relay, Tenant([relay], timeout=30, crypto=crypto) as tenant:
        with tenant.churning(512):
            for _ in range(8):
                wait_for_writes(node, 100)
                relay.cut(only_data)
        assert tenant.counter("reconnects") >= 7
        assert only_data or node.metric("sessions_resumed_total") > 0
        assert tenant.counter("integrity_failures") == 0


@pytest.mark.parametrize(
    ("alter", "cause"),
    [(lambda data: b"", "no answer"), (lambda data: b"\xff" * len(data), "garbled reply")],
    ids=["swallowed", "garbled"],
)
def test_a_node_that_answers_only_heartbeats_is_given_up(alter, cause):
    with Node() as node, Relay(node.port) as relay, Tenant([relay], timeout=1) as tenant:
        tenant.fill(512)
        relay.alter = alter
        message = tenant.last_words("check", 1, 0)
        assert f"{relay.url} has finished no transfer for 1000 ms" in message
        assert cause in message


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_node_is_drained_in_the_middle_of_writes(replicas):
    with nodes(replicas + 1) as group, Tenant(group, replicas=replicas) as tenant:
        with tenant.churning(PAGES):
            wait_for_copies(group, replicas)
            result = run_farseal("drain", group[0].url)
            assert result.stdout.decode() == f"{group[0].url} has drained\n", result.stderr
            assert group[0].process.wait(60) == 0
        assert tenant.counter("nodes_lost") == tenant.counter("unprotected_bytes") == 0


def test_a_drain_keeps_the_good_copy_when_the_other_was_altered_unseen(tmp_path):
    with (
        Node("16M", backing=tmp_path / "pool") as liar,
        nodes(2) as honest,
        Tenant([liar, *honest], replicas=2) as tenant,
    ):
        tenant.fill(PAGES)
        corrupt(tmp_path / "pool")
        assert run_farseal("drain", honest[0].url).returncode == 0
        tenant.do("check", 1)


def test_a_node_that_cannot_drain_still_takes_its_copy():
    with nodes(2) as group, Tenant(group, replicas=2) as tenant:
        tenant.fill(512)
        assert run_farseal("drain", "--no-wait", group[0].url).returncode == 0
        wait_until(lambda: tenant.counter("unprotected_bytes"))
        tenant.fill(PAGES, 2)
        group[1].kill()
        tenant.do("check", 2)


def test_a_pager_can_be_closed_in_the_middle_of_a_rebuild():
    with nodes(2, size="128M") as lasting:
        for _ in range(3):
            with Node() as doomed, Tenant([doomed, *lasting], replicas=2) as tenant:
                tenant.fill(4 * PAGES)
                doomed.kill()
                while not tenant.counter("rebuilt_bytes"):
                    pass
                tenant.leave()


def test_a_draining_node_waits_for_a_tenant_with_nowhere_to_go():
    with Node() as node, Tenant([node]) as tenant:
        tenant.fill(512)
        assert run_farseal("drain", "--no-wait", node.url).returncode == 0
        with Tenant([node]) as newcomer:
            assert "draining" in newcomer.refusal()
        tenant.fill(PAGES, 2)
        tenant.do("check", 2)
        tenant.leave()
        assert node.process.wait(60) == 0
    assert b"no memory node on this machine" in run_farseal("drain", node.url).stderr
