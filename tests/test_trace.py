"""--trace on each host, and `farseal analyze`."""

import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from farseal import replay
from farseal.node import HOSTS
from farseal.tracing import trace
from farseal.tracing.trace import FAULTS, Kind
from farseal.units import KIB, MIB
from helpers import PAGE, pages, run_farseal
from running import needs_privilege, run_far

# A loop over a fifth of the pages, and then an open of the name in page 5000. It prints its thread's id and
# the number of its first page.
LOOP = """
import ctypes, mmap, threading
memory = mmap.mmap(-1, 10_000 * 4096, flags=mmap.MAP_PRIVATE)
for page in range(10_000): memory[page * 4096] = 1
for step in range(20_000): memory[step * 7919 % 2000 * 4096]
start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
ctypes.CDLL(None).open(ctypes.c_void_p(start + 5000 * 4096), 0)
print(threading.get_native_id(), start // 4096)
"""


def assert_agrees(path, counters, local_bytes):
    recorded = trace.read(path)
    assert recorded.cap_pages == local_bytes // PAGE
    faults = recorded.of(*FAULTS)
    assert len(faults) == counters["faults"] > 0
    assert faults["wait_ns"].sum() == counters["stalled_ns"] > 0
    assert len(recorded.of(Kind.PREFETCH)) == counters["prefetches"]
    assert len(recorded.of(Kind.EVICT)) == counters["evictions"] > 0
    assert (
        0 <= counters["writebacks"] - recorded.of(Kind.EVICT)["writing"].sum() <= 256
    )  # in flight at the end
    return recorded


def assert_names_threads(recorded):
    faults = recorded.of(*FAULTS)
    assert faults["thread"][faults["space"] == 0].all()


@pytest.mark.alone
@pytest.mark.parametrize("host", HOSTS)
def test_a_launched_program_is_traced(host, tmp_path):
    path, stats = tmp_path / "trace.npy", tmp_path / "stats.json"
    with pages(host, local_bytes=2 * MIB, trace=path, stats=stats) as program:
        program.do("map", 8192)
        program.do("fill", 1)
        program.do("check", 1)
        program.end()
    recorded = assert_agrees(path, json.loads(stats.read_text()), 2 * MIB)
    assert_names_threads(recorded)
    assert len(recorded.records) > 16384  # which is more than the ring holds
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_program_with_its_own_pager_is_traced_until_it_exits(tmp_path):
    source = """
import os, sys
from farseal.far import FarMemory
far = FarMemory(local="1M", trace=sys.argv[1], stats=sys.argv[2])
array = far.zeros(1 << 20)
array += 1
if not os.fork(): sys.exit(int(array.sum() != 1 << 20))
assert os.wait()[1] == 0 and array.sum() == 1 << 20
"""
    path, stats = tmp_path / "trace.npy", tmp_path / "stats.json"
    subprocess.run(
        [sys.executable, "-c", source, path, stats],
        cwd=Path(__file__).parents[1] / "cli",
        check=True,
        timeout=60,
    )
    assert_names_threads(assert_agrees(path, json.loads(stats.read_text()), MIB))


@pytest.fixture(scope="module")
def loop_trace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loop")
    path = folder / "loop.npy"
    result = run_far([sys.executable, "-SIc", LOOP], folder, local_bytes=MIB, prefetch="none", trace=path)
    assert result.returncode == 0, result.stderr
    return path, result


@needs_privilege
def test_numpy_reads_a_jobs_threads_and_pages(loop_trace):
    path, result = loop_trace
    assert_agrees(path, result.stats, MIB)
    thread, first = map(int, result.stdout.split())
    records = np.load(path)
    faults = records[np.isin(records["kind"], FAULTS)]
    assert set(faults["thread"]) == {thread, 0}
    misses = faults[faults["kind"] == Kind.MISS]
    assert set(range(first, first + 2000)) <= set(misses["page"][misses["thread"] == thread])
    assert first + 5000 in misses["page"][misses["thread"] == 0]  # the launcher reads the name


@needs_privilege
def test_analyze_finds_the_working_set(loop_trace, tmp_path):
    path, _ = loop_trace
    result = run_farseal("analyze", path, "--json", "-o", tmp_path / "plot.svg")
    found = json.loads(result.stdout)
    assert 10_000 * PAGE < found["peak_far_bytes"] < 12_000 * PAGE
    assert 2000 * PAGE < found["knee_bytes"] < 3500 * PAGE
    assert all(row["misses"]["optimum"] == min(row["misses"].values()) for row in found["estimates"])
    assert set(found["estimates"][-1]["misses"].values()) == {0}
    assert b"Estimated from the trace" in (tmp_path / "plot.svg").read_bytes()

    text = run_farseal("analyze", path).stdout.decode()
    assert "A trace has no hits" in text
    assert f"Choose --local {found['knee_bytes'] // KIB}K" in text
    assert path.with_name("loop.npy.png").read_bytes().startswith(b"\x89PNG")


@needs_privilege
def test_analyze_asks_for_a_smaller_cap_where_everything_fitted(tmp_path):
    run_far([sys.executable, "-SIc", LOOP], tmp_path, local_bytes=256 * MIB, trace=tmp_path / "fits.npy")
    text = run_farseal("analyze", tmp_path / "fits.npy").stdout.decode()
    assert "record a trace with --local" in text
    assert "Estimated" not in text


@needs_privilege
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"", "is not a trace"),
        (lambda data: b"faults\n1\n", "is not a trace"),
        (lambda data: data[:-40], "cut short"),
        (lambda data: data.replace(b"wait_ns", b"wait_us", 1), "is not a trace"),
        (lambda data: data.replace(b"thread", b"worker", 1), "fields"),
        (lambda data: data[:272] + b"\2" + data[273:], "format 2"),
    ],
)
def test_analyze_names_what_is_wrong_with_a_file(loop_trace, spoil, cause, tmp_path):
    (path := tmp_path / "spoilt.npy").write_bytes(spoil(loop_trace[0].read_bytes()))
    result = run_farseal("analyze", path)
    assert result.returncode == 1
    assert cause in result.stderr.decode()
    assert list(tmp_path.iterdir()) == [path]


@needs_privilege
def test_a_trace_is_not_written_over_another_file_or_to_a_stream(tmp_path):
    (data := tmp_path / "data").write_text("precious")
    for words, cause in [
        (["--trace", data, "--", "cat", data], "same file"),
        (["--trace", data, "--stats", data, "--", "true"], "same file"),
        (["--trace", "/dev/null", "--", "true"], "not a regular file"),
        (["--trace", tmp_path / "no/such", "--", "true"], "No such file"),
    ]:
        result = run_farseal("run", *words)
        assert result.returncode == 1
        assert cause in result.stderr.decode()
    assert data.read_text() == "precious"


def naive_misses(accesses, cap, choose):
    local, used, misses = [], set(), 0
    for step, (page, is_discarded) in enumerate(accesses):
        misses += not is_discarded and page in used and page not in local
        local = [other for other in local if other != page]
        used.discard(page)
        if not is_discarded:
            if len(local) == cap:
                local.remove(choose(local, accesses[step:]))
            local.append(page)
            used.add(page)
    return misses


def furthest(local, future):
    def next_use(page):
        step = next((step for step, access in enumerate(future) if access[0] == page), None)
        return len(future) if step is None or future[step][1] else step

    return max(local, key=next_use)


@pytest.mark.parametrize("seed", range(5))
def test_replay_agrees_with_the_definitions(seed):
    chance = random.Random(seed)
    accesses = [(int(30 * chance.random() ** 2) << 35, chance.random() < 0.05) for _ in range(600)]
    array = np.array([page | is_discarded << 63 for page, is_discarded in accesses], np.uint64)
    caps = [1, 4, 11, 40]
    assert replay.misses(array, caps, ("lru", "optimum")) == {
        "lru": [naive_misses(accesses, cap, lambda local, _: local[0]) for cap in caps],
        "optimum": [naive_misses(accesses, cap, furthest) for cap in caps],
    }
