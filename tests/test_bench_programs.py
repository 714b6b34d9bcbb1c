"""`farseal bench programs` at small sizes. Nothing here depends on how fast a program is."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import linux_guest
from farseal import native
from farseal.benchmarks.real_programs import (
    batch_jobs,
    guest,
    linux_counts,
    measuring,
    outcomes,
    ratios,
    running,
    tables,
)
from farseal.benchmarks.real_programs.plan import Plan, Program, case
from farseal.benchmarks.real_programs.workloads import WORKLOADS
from farseal.errors import FarsealError
from helpers import PAGE, run_farseal
from running import needs_privilege

PAGES = 1024


def quick(*words):
    environment = os.environ | {"FARSEAL_BENCH_QUICK": "1"}
    result = run_farseal("bench", "programs", "--json", *words, env=environment, timeout=890)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["cases"]


def values(cases):
    return {name: result["value"] for name, result in cases.items()}


def trace(pattern):
    argv = [native.built("libexec/bench-patterns"), pattern, str(PAGES), "--trace"]
    pages = np.frombuffer(subprocess.check_output(argv), "<u8").astype(int)
    assert list(pages[:PAGES]) == list(range(PAGES))
    return pages[PAGES:]


def test_the_patterns_have_their_shapes():
    zipf = np.bincount(trace("zipf"))
    ranked = np.argsort(zipf)[::-1]
    assert zipf[ranked[9]] / zipf[ranked[99]] == pytest.approx(10, rel=0.25)
    assert np.ptp(ranked[:10]) > PAGES // 2
    assert list(trace("zipf_write")) == list(trace("zipf").repeat(2))

    hot = np.sort(np.bincount(trace("hot_set")))
    assert hot[-(PAGES // 10) :].sum() / hot.sum() == pytest.approx(0.9)

    laps = trace("loop").reshape(-1, PAGES // 4)
    assert (laps == laps[0]).all()
    assert len(set(laps[0])) == PAGES // 4
    assert (np.diff(laps[0]) == 1).sum() < 5

    third = PAGES // 3
    assert list(trace("add")[:6]) == [0, third, 2 * third, 1, third + 1, 2 * third + 1]


@pytest.mark.parametrize("words", ["", "spiral 100", "loop 3", "loop 100x", "loop 100 --more"])
def test_the_patterns_refuse_bad_arguments(words):
    result = subprocess.run([native.built("libexec/bench-patterns"), *words.split()], capture_output=True)
    assert (result.returncode, result.stdout, result.stderr[:16]) == (1, b"", b"bench-patterns: ")


@needs_privilege
def test_both_nodes_are_measured_beside_another_build(tmp_path):
    (other := tmp_path / "other").write_text(
        f'#!/bin/sh\necho $1 >>{tmp_path}/calls\nexec {native.built("bin/farseal").resolve()} "$@"\n'
    )
    other.chmod(0o755)
    found = values(
        quick("--program=loop", "--share=20", "--part=embedded", "--part=tcp", f"--beside={other}")
    )
    assert (tmp_path / "calls").read_text().split() == ["memnode", "run", "run"]
    for node in ("embedded", "tcp"):
        ours = f"loop.20.{node}"
        assert found[f"{ours}.pages_moved"] > found[f"{ours}.misses"] > 0
        assert found[f"{ours}.misses_over_lru"] == pytest.approx(
            found[f"{ours}.misses"] / found["loop.20.lru.misses"], abs=1e-3
        )
        assert found[f"mean.20.{node}.time_over_beside"] == found[f"{ours}.time_over_beside"] > 0
    # The loop is larger than the cap, so LRU misses every time after the first lap.
    lap = int(batch_jobs.pattern_command("loop", WORKLOADS["loop"].small.shrink)[2]) // 4
    assert 1.15 < lap * PAGE / (found["loop.far_bytes"] / 5) < 1.25
    assert 23 * lap <= found["loop.20.lru.misses"] <= 24 * lap


def test_counters_are_summed_over_a_workloads_paged_programs(tmp_path):
    stats = {"faults": 3, "fetches": 5, "prefetches": 1, "writebacks": 2, "peak_local_bytes": 7}
    prefix = ["sh", "-c", f"echo '{json.dumps(stats)}' >{running.STATS}; exec \"$@\"", "sh"]

    def workload(trial):
        return trial.output(["true"]) + trial.output(["sleep", "0.5"], paged=False) + trial.output(["true"])

    outcome = running.once(workload, tmp_path, prefix)
    assert outcome.peaks == [7, 7]
    assert values(outcomes.counts("x", [outcome])) == {
        "x.faults": 6,
        "x.fetches": 10,
        "x.prefetches": 2,
        "x.writebacks": 4,
        "x.pages_moved": 14,
        "x.misses": 8,
    }


def test_another_output_is_refused(tmp_path):
    workload = WORKLOADS["add"]
    program = Program(workload, tmp_path, 100, 0, running.once(workload.run, tmp_path, (), 100).digest)
    program.checked(running.once(workload.run, tmp_path, ["env"], 100), "same")
    with pytest.raises(FarsealError, match="add gave another output in the case other"):
        program.checked(running.once(workload.run, tmp_path, ["echo"], 100), "other")


@pytest.mark.parametrize("name", ["add", "memcached"])
def test_a_program_that_fails_is_reported_with_its_last_words(name, tmp_path):
    with pytest.raises(FarsealError, match="failed with status 70: no room"):
        running.once(WORKLOADS[name].run, tmp_path, ["sh", "-c", "echo no room >&2; exit 70"], 100)


def test_ratios_take_linuxs_better_setting_and_skip_what_the_oom_killer_ended():
    plan = Plan(programs=("sort", "go", "jvm"), shares=(20,), parts=("embedded", "linux"))
    cases = {}
    for name, ours, off, on in (("sort", 100, 50, 400), ("go", 100, 900, 800), ("jvm", 100, None, None)):
        cases |= case(f"{name}.20.embedded.faults", ours, "faults")
        for readahead, faults in (("off", off), ("on", on)):
            outcome = faults and running.Outcome("", 1, {"faults": faults}, [])
            cases |= outcomes.counts(f"{name}.20.linux.{readahead}", [outcome])
    found = ratios.of(plan, cases)
    expected = {"sort": 2, "go": 0.125, "mean": 0.5, "worst": 2}
    assert values(found) == {f"{row}.20.embedded.faults_over_linux": ratio for row, ratio in expected.items()}
    rows = [line.split() for line in tables.text(plan, cases | found).splitlines()]
    assert ["sort", "100", "2.00"] in rows
    assert ["geometric", "mean", "0.50"] in rows
    assert ["jvm", "OOM", "OOM", "OOM", "OOM"] in rows


def test_a_program_that_cannot_run_is_left_out_with_its_package(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "duckdb", None)
    plan = measuring.possible(Plan(programs=("go", "duckdb", "loop"), parts=("tcp",)))
    assert plan.programs == ["loop"]
    go, duckdb = capsys.readouterr().err.splitlines()
    assert go == "farseal: leaving out go: go is missing: install golang-go"
    assert "install duckdb" in duckdb
    with pytest.raises(FarsealError, match="nothing is left"):
        measuring.possible(Plan(programs=("go",), parts=("tcp",)))


@pytest.mark.parametrize(
    "words", ["seal --rounds=1", "programs --share=0", "programs --part=linux --beside=/bin/sh"]
)
def test_an_option_that_cannot_apply_is_a_usage_error(words):
    assert run_farseal("bench", *words.split()).returncode == 2


@pytest.mark.alone
@pytest.mark.long
@pytest.mark.longest
@pytest.mark.timeout(900)
@needs_privilege
def test_both_guests_are_measured():
    """The benchmark itself checks each output, that no files count against the cap, and dm-crypt's AES-NI."""
    linux_guest.require_kernel()
    linux_guest.require(dmsetup="dmsetup", nbdkit="nbdkit", **{"nbd-client": "nbd-client"})
    cases = quick(
        "--program=zipf", "--program=bgsave", "--share=20", "--part=embedded", "--part=linux", "--part=timed"
    )
    found = values(cases)
    assert found["zipf.20.linux.off.faults"] == pytest.approx(found["zipf.20.lru.misses"], rel=0.3)
    assert found["zipf.20.linux.off.pages_in"] == pytest.approx(found["zipf.20.linux.off.faults"], rel=0.01)
    assert found["bgsave.20.linux.on.pages_in"] > found["bgsave.20.linux.on.faults"]
    assert found["mean.20.embedded.faults_over_linux"] > 0
    for name in ("zipf", "bgsave"):
        assert min(found[f"{name}.timed.{side}.faults"] for side in ("tcp", "nbd.off", "nbd.on")) > 500
        assert found[f"{name}.timed.time_over_nbd"] > 0
        assert cases[f"{name}.timed.tcp.time"]["accelerator"] == "tcg"


@pytest.mark.alone
@pytest.mark.long
@pytest.mark.longest
def test_the_oom_killer_is_told_from_other_failures(tmp_path):
    linux_guest.require_kernel()
    workload = WORKLOADS["add"]
    program = Program(workload, tmp_path, 8, 8 << 20, running.once(workload.run, tmp_path, (), 8).digest)
    with guest.started() as linux:
        linux.cache_files(program)
        assert linux.swapped(program, 20, "off") is None
        linux.shell(linux_counts.SWAP_IN_RAM)
        assert linux.swapped(program, 20, "off").counts["pages_out"] > 1000
        with pytest.raises(FarsealError, match="failed with status 1"):
            linux.run(program, ["false"])
