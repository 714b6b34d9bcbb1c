"""The schedule, the accounting and the output files, with no server."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest

from farseal_loadgen import results
from farseal_loadgen.accounting import percentiles, summarize
from farseal_loadgen.loop import LoadError, Outcome, Trace
from farseal_loadgen.protocol import Operation
from farseal_loadgen.schedule import poisson_schedule
from farseal_loadgen.table import format_table
from farseal_loadgen.workloads import RocksDbWorkload, seeded_words

SECOND = 10**9
CLASSES = (Operation.GET, Operation.SCAN)
CONDITIONS = {
    "app": "rocksdb",
    "host": "unikernel",
    "fetch": "yield",
    "crypto": "rnic",
    "fetches": 3,
    "accelerator": "tcg",
    "rnic": "software",
    "timestamps": "software",
    "link_delay_us": 3.3,
    "data_bytes": 280 << 20,
    "local_bytes": 56 << 20,
}


def make_trace(rows):
    """Rows of (operation, due, sent, received, outcome), with times in microseconds."""
    operations, *times, outcomes = np.array(rows, np.uint64).T
    return Trace(operations.astype(np.uint8), *(1000 * t for t in times), outcomes.astype(np.uint8))


@pytest.fixture
def summary():
    trace = make_trace(
        [
            (Operation.GET, 10, 10, 150, Outcome.WRONG),  # warm-up
            (Operation.GET, 20, 20, 0, Outcome.LOST),  # warm-up
            (Operation.GET, 100, 100, 110, Outcome.RIGHT),
            (Operation.GET, 200, 500, 520, Outcome.RIGHT),  # sent late
            (Operation.GET, 600, 600, 630, Outcome.WRONG),
            (Operation.GET, 700, 700, 1200, Outcome.RIGHT),  # answered after the end
            (Operation.SCAN, 800, 800, 0, Outcome.LOST),
            (Operation.SCAN, 900, 0, 0, Outcome.UNSENT),
        ]
    )
    return summarize(trace, 100_000, 1_100_000, CLASSES)


def test_gaps_are_exponential():
    due = poisson_schedule(50_000, 2 * SECOND, np.random.default_rng(1))
    assert len(due) == pytest.approx(100_000, rel=0.01)
    assert due[-1] < 2 * SECOND
    gaps = np.sort(np.diff(due.astype(np.int64))) / 20_000
    distance = np.abs(1 - np.exp(-gaps) - np.arange(len(gaps)) / len(gaps)).max()
    assert distance < 1.63 / np.sqrt(len(gaps))  # Kolmogorov-Smirnov, at 1%


def test_a_seed_fixes_the_schedule_and_the_requests():
    def draw(seed):
        random = np.random.default_rng(seed)
        due = poisson_schedule(1000, SECOND, random)
        return due.tobytes(), RocksDbWorkload(1 << 20, 1).draw(len(due), random).requests.tobytes()

    assert draw(1) == draw(1)
    assert all(one != other for one, other in zip(draw(1), draw(2), strict=True))


def test_the_mix_is_one_scan_in_a_hundred_over_every_key():
    workload = RocksDbWorkload(1 << 20, 1)
    requests = workload.draw(100_000, np.random.default_rng(1)).requests
    scans = requests[requests["operation"] == Operation.SCAN]
    assert len(scans) == pytest.approx(1000, rel=0.1)
    assert set(scans["count"]) == {100}
    assert set(requests["index"]) == set(range(workload.items))


def test_words_are_splitmix64():
    assert seeded_words(0, np.arange(2, dtype=np.uint64)).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


@pytest.mark.parametrize(
    ("answered", "expected"),
    [
        (1000, [500, 990, 999]),
        (999, [500, 990, 999]),
        (998, [500, 990, None]),
        (500, [500, None, None]),
        (499, [None, None, None]),
    ],
)
def test_a_percentile_among_unanswered_requests_is_null(answered, expected):
    delays = 1000 * np.arange(answered, 0, -1, dtype=np.uint64)
    assert list(percentiles(delays, 1000).values()) == expected


def test_no_requests_give_no_percentiles():
    assert set(percentiles(np.empty(0, np.uint64), 0).values()) == {None}


def test_every_request_after_the_warm_up_is_accounted_for(summary):
    counts = [summary[name] for name in ("scheduled", "completed", "lost", "unsent", "wrong")]
    assert counts == [6, 4, 1, 1, 1]
    assert summary["achieved_rps"] == 4000
    assert summary["classes"]["scan"]["scheduled"] == 2


def test_latency_runs_from_the_scheduled_time(summary):
    assert (summary["p50_us"], summary["p99_us"]) == (320, None)
    assert summary["classes"]["get"]["p999_us"] == 500
    assert summary["classes"]["scan"]["p50_us"] is None


def test_sender_lag_is_reported():
    trace = make_trace([(Operation.GET, 0, 1, 9, Outcome.RIGHT), (Operation.GET, 5, 45, 50, Outcome.RIGHT)])
    assert summarize(trace, 0, SECOND, CLASSES)["sender_lag"] == {"p50_us": 1, "p99_us": 40, "p999_us": 40}


def test_output_files_keep_nulls_and_say_what_was_emulated(tmp_path, summary):
    points = [CONDITIONS | summary | {"offered_rps": rate} for rate in (1000, 2000)]
    results.write_data(tmp_path, {"cpu": "any"}, points, complete=True)
    results.write_plot(tmp_path, points)

    assert {path.name for path in tmp_path.iterdir()} == set(results.FILE_NAMES)
    document = json.loads((tmp_path / "results.json").read_text())
    assert document == {"format": 1, "complete": True, "machine": {"cpu": "any"}, "points": points}
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert [(row["offered_rps"], row["p999_us"], row["get_p999_us"]) for row in rows] == [
        ("1000", "", "500.0"),
        ("2000", "", "500.0"),
    ]
    assert (tmp_path / "latency.png").read_bytes().startswith(b"\x89PNG")
    for text in ((tmp_path / "latency.svg").read_text(), format_table(points)):
        for label in ("Emulated", "software RNIC", "3.3 µs of added link delay", "unanswered"):
            assert label in text


def test_a_folder_that_cannot_be_written_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(LoadError, match="cannot write results"):
        results.prepare_folder(tmp_path / "file" / "out")


def test_the_generator_does_not_depend_on_the_command():
    modules = ", ".join(f"farseal_loadgen.{name}" for name in ("generator", "progress", "results", "table"))
    script = f"import sys; sys.path[:] = {sys.path!r}; import {modules}; sys.exit('farseal' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
