"""The secure path's benchmarks and the trap-free array, on both hosts."""

import subprocess
import time

import numpy as np
import pytest

from farseal import native
from farseal.errors import FarsealError
from farseal.figures.explicit_server import explicit_node
from farseal.figures.measure_path import path_repeat
from farseal.figures.profiles import PROFILES, VARIANTS, Settings
from farseal.guests.program_rnics import ProgramRnicNode
from farseal.node import HOSTS, ComputeNode
from farseal.paging import Paging
from farseal.units import GIB, MIB
from farseal_loadgen.generator import LoadGenerator
from farseal_loadgen.protocol import Operation, make_requests
from farseal_loadgen.workloads import WORKLOADS
from helpers import SMALLEST_LOCAL_BYTES, STOPPED
from memnodes import Node

pytestmark = pytest.mark.alone

DATA_BYTES = 4 * MIB + 8  # its last page is not full
DELAY_NS = 3_300


def settings(host, **more):
    return Settings(PROFILES["quick"], DELAY_NS, host=host, **more)


def load(node, requests):
    generator = LoadGenerator(native.library(), node, WORKLOADS["array"](DATA_BYTES, 1), 1)
    wanted = node.counters()["requests"] + requests
    while node.counters()["requests"] < wanted:
        generator.peak(50_000_000)
    assert generator.wrong_replies == 0


@pytest.mark.parametrize(
    ("host", "workers", "fetch", "crypto"),
    [
        ("linux", 1, "yield", "aesni"),
        ("linux", 8, "yield", "rnic"),
        ("linux", 3, "busy", "gcrypt"),
        ("unikernel", 1, "busy", "gcrypt"),
        ("unikernel", 8, "yield", "rnic"),
    ],
)
def test_the_array_answers_rightly_before_and_after_a_sleep(host, workers, fetch, crypto):
    paging = Paging(SMALLEST_LOCAL_BYTES, fetch, crypto, workers=workers, link_delay_ns=DELAY_NS)
    paging = paging.replaced(rnic_threads=min(workers, 3))
    with explicit_node(host, DATA_BYTES, 1, paging) as node:
        node.wait_until_serving()
        load(node, 2000)
        time.sleep(0.15)
        load(node, 2000)
        counters = node.counters()
        assert node.crypto == crypto
    assert node.wait() == 0
    assert counters["fetches"] > 3000
    assert counters["peak_local_bytes"] <= SMALLEST_LOCAL_BYTES
    assert (counters["offloaded_pages"] > 0) == (crypto == "rnic")


def test_a_guests_rnic_may_have_the_papers_local_memory():
    with explicit_node("unikernel", DATA_BYTES, 1, Paging(8 * GIB, crypto="rnic")) as node:
        node.wait_until_serving()
        load(node, 1000)


def test_a_guests_fetches_take_no_trap():
    with explicit_node("unikernel", DATA_BYTES, 1, Paging(MIB, crypto="rnic")) as node:
        node.wait_until_serving()
        load(node, 20_000)
        assert node.kernel_counters()["faults"] < 1000 < 10_000 < node.counters()["fetches"]
        assert node.kernel_counters()["evictions"] == 0


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("crypto", ["aesni", "rnic"])
def test_an_altered_page_stops_the_array(host, crypto, tmp_path, capfd):
    pool = tmp_path / "pool"
    paging = Paging(MIB, crypto=crypto, backing=pool, memnode_bytes=8 * MIB)
    with explicit_node(host, DATA_BYTES, 1, paging) as node:
        node.wait_until_serving()
        with pool.open("r+b") as file:
            file.write(bytes(8 * MIB))
        indices = np.arange(0, DATA_BYTES // 8, 2048, dtype=np.uint64)
        with pytest.raises(FarsealError, match=f"ended with status {STOPPED}"):
            node.exchange([bytes(each) for each in make_requests(Operation.READ, indices)])
    assert "integrity check failed" in capfd.readouterr().err


def test_an_engine_that_the_guest_lacks_is_refused(capfd):
    node = explicit_node("unikernel", DATA_BYTES, 1, Paging(MIB, crypto="vaes"), "tcg")
    with node, pytest.raises(FarsealError, match="array-explicit ended with status 1"):
        node.wait_until_serving()
    assert "the vaes engine cannot work in this guest" in capfd.readouterr().err


def test_an_ordinary_guest_has_no_rnic_for_its_program(capfd):
    with ComputeNode("unikernel", [str(native.built("libexec/bench-path")), "latency"], Paging()) as node:
        assert node.wait() == 1
    assert "needs an RNIC of its own" in capfd.readouterr().err


def test_a_program_gets_only_the_rnics_that_it_was_given(capfd):
    argv = [str(native.built("libexec/bench-path")), "ablation"]
    with ProgramRnicNode(argv, Paging(32 * MIB, crypto="rnic"), GIB, rnics=1) as node:
        assert node.wait() == 1
    assert "needs an RNIC of its own" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "words"), [(["speed"], "usage: bench-path"), (["latency", "3300"], "NAME=VALUE")]
)
def test_the_benchmark_refuses_bad_arguments(arguments, words):
    done = subprocess.run([native.built("libexec/bench-path"), *arguments], capture_output=True, text=True)
    assert done.returncode == 1
    assert words in done.stderr


@pytest.mark.parametrize("host", [pytest.param("linux", marks=pytest.mark.long), "unikernel"])
def test_figure_4_has_each_engine_and_the_nic_model(host):
    accelerator = "tcg" if host == "unikernel" else None
    repeat = path_repeat("latency", settings(host, nic_model="paper", accelerator=accelerator))
    for engines in (repeat["read"], repeat["write"]):
        assert engines.keys() - ({"vaes"} if host == "linux" else set()) == {
            "none",
            "aesni",
            "gcrypt",
            "rnic",
        }
        assert all(3 * engine["samples"] >= 10_000 for engine in engines.values())
        assert all(
            (engine["crypto_ns"] > 0) == (name not in ("none", "rnic")) for name, engine in engines.items()
        )
        # No load makes a transfer quicker than its delays: the link, PCIe, the line and the offload.
        assert engines["rnic"]["p50_ns"] > DELAY_NS + 900 + 328 + 1000


@pytest.mark.long
@pytest.mark.parametrize("host", HOSTS)
def test_the_ablation_has_each_variant(host):
    cases = path_repeat("ablation", settings(host))["cases"]
    assert cases.keys() == {f"{regime}.{variant}" for regime in ("idle", "yield") for variant in VARIANTS}
    assert all(cases[f"idle.{variant}"]["value"] > DELAY_NS for variant in VARIANTS)


@pytest.mark.long
@pytest.mark.longest
@pytest.mark.parametrize("mode", ["latency", "ablation"])
def test_a_guest_measures_through_a_memory_node_on_the_network(mode):
    with Node("1G") as node:
        assert path_repeat(mode, settings("unikernel", memnode=node.url))
        assert node.metric("tenant_read_bytes_total") > 100 * MIB
