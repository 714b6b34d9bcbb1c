"""Programs that take a node's memory as they need it, and give it back."""

import subprocess

import pytest

from farseal import native
from farseal.units import MIB
from helpers import PAGE, bench_report, pages, run_farseal
from memnodes import EXTENT, Node, Tenant, nodes, wait_until, wait_until_protected
from relay import Relay

PAGES = 16 * MIB // PAGE
SPARE = 2 * EXTENT


@pytest.mark.parametrize(
    ("host", "allocation"), [("linux", None), ("linux", "rpc"), ("unikernel", None), ("linux", "static")]
)
def test_space_is_taken_at_the_first_eviction_and_given_back_on_free(host, allocation):
    with (
        Node("128M") as node,
        pages(host, local_bytes=2 * MIB, memnodes=(node.url,), allocation=allocation) as program,
    ):
        program.do("map", PAGES)
        program.do("check", 0)
        assert node.held() <= (64 * MIB if allocation == "static" else EXTENT + SPARE)
        for generation in (1, 2):
            program.do("fill", generation)
            program.do("check", generation)
            assert node.held() >= 16 * MIB
            program.do("unmap")
            if allocation == "static":
                assert node.held() == 64 * MIB
            else:
                # A guest's heap and stack are far too.
                wait_until(lambda: node.held() <= SPARE + (3 * EXTENT if host == "unikernel" else 0), 10)
            program.do("map", PAGES)
        assert (node.metric("empty_queues_total") > 0) == (allocation is None)


@pytest.mark.long
def test_a_static_grant_is_not_followed_by_another_while_it_has_room():
    for _ in range(12):  # since it takes a race
        with (
            Node("128M") as node,
            pages("linux", local_bytes=2 * MIB, memnodes=(node.url,), allocation="static") as program,
        ):
            program.do("map", PAGES)
            program.do("fill", 1)
            assert node.held() == 64 * MIB


def test_a_program_that_evicts_nothing_takes_nothing():
    with Node() as node, Tenant([node], local=8 * MIB) as tenant:
        tenant.fill(256)
        assert node.held() == 0


def test_every_copy_is_given_back():
    with nodes(3) as group, Tenant(group, replicas=2) as tenant:
        tenant.fill(PAGES)
        tenant.do("unmap")
        wait_until(lambda: sum(node.held() for node in group) <= 2 * SPARE)


def test_memory_is_given_back_while_a_replica_is_missing():
    with nodes(2) as group, Tenant(group, replicas=2, timeout=1) as tenant:
        tenant.fill(PAGES)
        group[0].kill()
        wait_until(lambda: tenant.counter("unprotected_bytes"))
        tenant.do("unmap")
        wait_until(lambda: group[1].held() <= 2 * SPARE)


def test_a_node_that_held_only_a_spare_is_not_missed():
    with nodes(2) as group, Tenant(group, timeout=2) as tenant:
        tenant.fill(PAGES)
        tenant.do("unmap")
        wait_until(lambda: sum(node.held() for node in group) == EXTENT)
        max(group, key=Node.held).kill()
        wait_until(lambda: tenant.counter("nodes_lost"))
        tenant.fill(PAGES, 2)
        tenant.do("check", 2)


def test_tenants_take_turns_at_more_than_the_node_has():
    with Node("24M") as node, Tenant([node], timeout=60) as one, Tenant([node], timeout=60) as other:
        for generation, tenant in enumerate([one, other] * 3, 1):
            tenant.fill(PAGES, generation)
            tenant.do("check", generation)
            tenant.do("unmap")


def test_a_tenant_of_a_full_node_waits_for_another_to_free():
    with Node("24M") as node, Tenant([node]) as hog, Tenant([node], timeout=60) as tenant:
        hog.fill(PAGES)
        tenant.do("map", PAGES)
        tenant.say("fill", 1, 0)
        wait_until(lambda: node.metric("free_bytes") == 0 and node.metric("empty_queues_total") > 3)
        hog.do("unmap")
        tenant.finish()
        tenant.do("check", 1)


def test_and_stops_if_none_does():
    with Node("24M") as node, Tenant([node]) as hog, Tenant([node], timeout=1) as tenant:
        hog.fill(PAGES)
        tenant.do("map", PAGES)
        assert f"{node.url} is full, and its other tenants" in tenant.last_words("fill", 1, 0)
        hog.do("check", 1)


def test_memory_can_be_freed_in_the_middle_of_a_rebuild():
    with nodes(3, size="128M") as group, Tenant(group, replicas=2) as tenant:
        tenant.fill(3 * PAGES)
        wait_until_protected(tenant.counter)
        group[0].kill()
        while not tenant.counter("rebuilt_bytes"):
            pass
        tenant.do("unmap")
        tenant.fill(PAGES, 2)
        wait_until(lambda: not tenant.counter("unprotected_bytes"))
        wait_until(lambda: group[1].held() <= 17 * MIB + SPARE)
        group[2].kill()
        tenant.do("check", 2)


def test_chunks_whose_answers_were_lost_are_not():
    lost = []

    def lose_some_allocations(data):
        is_one_chunk = len(data) == 32 and data[16:24] != bytes(8) and data[24:] == bytes(8)
        if is_one_chunk and len(lost) < 4:
            lost.append(data)
            relay.cut()
            return b""
        return data

    with Node() as node, Relay(node.port) as relay, Tenant([relay], timeout=30) as tenant:
        relay.alter = lose_some_allocations
        tenant.fill(PAGES)
        tenant.do("check", 1)
        tenant.do("unmap")
        assert len(lost) == 4
        wait_until(lambda: node.held() <= SPARE)


def test_allocation_is_for_nodes_on_the_network():
    result = run_farseal("boot", "--allocation", "rpc", "--", "busybox", "true")
    assert (result.returncode, b"--allocation needs --memnode" in result.stderr) == (2, True)


def run_store(*arguments, commands=""):
    command = [native.built("libexec/kv"), *arguments]
    return subprocess.run(command, input=commands, text=True, capture_output=True, timeout=60, check=False)


def test_the_example_store_is_a_shell():
    commands = "put a one two\r\n\nget a\nget b\nstats\ndelete a\ndelete a\nfly\nput empty\nget empty\n"
    with Node() as node:
        result = run_store("--memnode", node.url, "--chunk-size", "4K", commands=commands)
    answers = result.stdout.splitlines()
    assert answers[:6] == ["ok", "value one two", "not found", "1 records in 16384 bytes", "ok", "not found"]
    assert answers[6].startswith("error: the commands are")
    assert (answers[7:], result.returncode) == (["ok", "value "], 1)
    assert f"memory node {node.url} cannot be used" in run_store("--memnode", node.url).stderr
    assert run_store("--chunk-size", "4K").returncode == 2


@pytest.mark.long
@pytest.mark.longest
def test_the_benchmark_gives_its_cases():
    cases = bench_report("alloc")["cases"]
    for design in ("static", "rpc", "onesided"):
        assert cases[f"ops.{design}"]["value"] > 0
        assert cases[f"control_cpu.{design}"]["unit"] == "%"
    assert 0 < cases["utilization.static"]["value"] < cases["utilization.onesided"]["value"] <= 1
    assert cases["kv.freed.static"]["value"] == 0 < cases["kv.freed.onesided"]["value"]
    for case in ("read.64", "write.64", "read.1m", "write.1m"):
        assert min(cases[f"blocks.{case}.{kind}"]["value"] for kind in ("sealed", "plain")) > 0
