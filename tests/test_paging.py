"""The pager on both hosts, as a program sees it."""

import json

import pytest

from farseal.node import HOSTS
from farseal.paging import option_table
from farseal.units import GIB, MIB
from helpers import PAGE, SLOT, SMALLEST_LOCAL_BYTES, pages

pytestmark = [pytest.mark.alone, pytest.mark.parametrize("host", HOSTS)]


@pytest.mark.parametrize("fetch", ["busy", "yield"])
@pytest.mark.parametrize("crypto", ["auto", "aesni", "rnic", "none"])
def test_data_survives_under_the_cap(host, crypto, fetch, tmp_path):
    stats = tmp_path / "stats.json"
    with pages(host, local_bytes=2 * MIB, crypto=crypto, fetch=fetch, stats=stats) as program:
        program.do("map", 2560)
        program.do("check", 0)
        for generation in (1, 2):
            program.do("fill", generation)
            program.do("check", generation)
        program.do("fetches", 3 * 2048)
    counters = json.loads(stats.read_text())
    assert counters["crypto"] in (("auto", "rnic") if crypto == "auto" else (crypto,))
    assert (counters["offloaded_pages"] > 0) == (crypto in ("auto", "rnic"))
    assert 1.5 * MIB < counters["peak_local_bytes"] <= 2 * MIB
    assert counters["fetches"] >= 3 * 2048
    assert counters["evictions"] >= counters["writebacks"] >= 2 * 2048
    assert counters["evictions"] > 16 * counters["reclaim_batches"]
    assert counters["integrity_failures"] == 0


@pytest.mark.parametrize("prefetch", option_table()["prefetch"].choices)
def test_prefetch_spares_a_scan_its_demand_fetches(host, prefetch):
    with pages(host, local_bytes=4 * MIB, prefetch=prefetch) as program:
        program.do("map", 4096)
        program.do("fill", 1)
        program.do("check", 1)
        counters = program.node.counters()
    assert counters["peak_local_bytes"] <= 4 * MIB
    assert 4000 < counters["fetches"] < 4400
    assert counters["prefetches"] == 0 if prefetch == "none" else counters["prefetches"] > 2500


@pytest.mark.parametrize(("prefetch", "expected"), [("auto", 20), ("none", 0)])
def test_a_hint_fetches_its_pages(host, prefetch, expected):
    with pages(host, local_bytes=4 * MIB, prefetch=prefetch) as program:
        program.do("map", 4096)
        program.do("fill", 1)
        program.do("evict", 2048)  # frees the frames: a hint does not wait for write-backs to do so
        program.do("hint", 1)
        before = program.node.counters()["prefetches"]
        program.do("hint", 21)
        assert program.node.counters()["prefetches"] - before == expected
        program.do("check", 1)


def test_only_dirty_pages_are_written_back(host):
    with pages(host, local_bytes=2 * MIB) as program:
        program.do("map", 2560)
        program.do("check", 0)
        assert program.node.counters()["writebacks"] < 100  # the unikernel's heap and stack are far too
        program.do("fill", 1)
        program.do("check", 1)
        before = program.node.counters()
        program.do("check", 1)
        after = program.node.counters()
    assert after["fetches"] - before["fetches"] >= 2048
    assert after["writebacks"] - before["writebacks"] <= (0 if host == "linux" else 20)


def test_reclaim_keeps_ahead_of_reads(host):
    with pages(host, local_bytes=8 * MIB, prefetch="none") as program:
        program.do("map", 8192)
        program.do("fill", 1)
        program.do("check", 1)
        before = program.node.counters()
        program.do("check", 1)
        after = program.node.counters()
    assert after["evictions"] - before["evictions"] > 6000
    assert after["reclaim_stalls"] - before["reclaim_stalls"] <= (0 if host == "linux" else 5)


def test_pages_in_use_tend_to_stay(host):
    with pages(host, local_bytes=4 * MIB, prefetch="none") as program:
        program.do("map", 16384)
        program.do("fill", 1)
        before = program.node.counters()["fetches"]
        program.do("hot", 64)
        hot_fetches = program.node.counters()["fetches"] - before - (16384 - 64)
    # First in, first out would fetch each hot page about 18 times.
    assert hot_fetches < 64 * (13 if host == "linux" else 3)


@pytest.mark.parametrize("fetch", ["busy", "yield"])
@pytest.mark.parametrize("crypto", ["auto", "rnic"])
def test_threads_race_in_the_smallest_local_memory(host, crypto, fetch):
    with pages(host, local_bytes=SMALLEST_LOCAL_BYTES, crypto=crypto, fetch=fetch) as program:
        program.do("map", 200)
        program.do("race", 8, 2000)
        program.do("map", 1024)
        program.do("fill", 1)
        program.do("straddle", 40)
        assert program.node.counters()["peak_local_bytes"] <= SMALLEST_LOCAL_BYTES


def test_unmapping_gives_everything_back(host):
    with pages(host, local_bytes=MIB, memnode_bytes=10 * MIB) as program:
        for _ in range(4):
            program.do("map", 2048)
            program.do("check", 0)
            program.do("fill", 1)
            assert program.node.counters()["remote_bytes"] >= (2048 - 256) * SLOT
            program.do("unmap")
            assert program.node.counters()["remote_bytes"] <= (0 if host == "linux" else 100 * SLOT)


def test_a_full_memory_node_is_named(host):
    with pages(host, local_bytes=MIB, memnode_bytes=2 * MIB) as program:
        program.do("map", 2048)
        assert program.last_words("fill", 1).startswith("farseal: memory node shm:// is full")


def test_metadata_is_about_one_percent(host):
    far = 256 * MIB
    with pages(host, local_bytes=far // 5) as program:
        program.do("map", far // PAGE)
        program.do("spread", far // PAGE)
        counters = program.node.counters()
    assert counters["remote_bytes"] > 0.99 * far
    assert 0.005 * far < counters["metadata_bytes"] <= 0.011 * far


def test_a_terabyte_costs_nothing_until_it_is_touched(host):
    with pages(host, local_bytes=MIB) as program:
        program.do("map", 1)
        before = program.node.counters()["metadata_bytes"]
        program.do("map", 1024 * GIB // PAGE)
        assert program.node.counters()["metadata_bytes"] == before
        program.do("spread", 512)
        assert program.node.counters()["metadata_bytes"] - before <= 512 * 3 * PAGE
        program.do("unmap")
