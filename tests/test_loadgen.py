"""The schedule, the accounting and the output files, with no server."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from hdrh.histogram import HdrHistogram
from hdrh.log import HistogramLogReader

from farseal_loadgen import results
from farseal_loadgen.accounting import Link, Tally
from farseal_loadgen.comparison import compare_fetches
from farseal_loadgen.curves import Run, curves_of
from farseal_loadgen.histogram import Histogram
from farseal_loadgen.interval_log import IntervalLog
from farseal_loadgen.loop import LoadError, Outcome, Trace
from farseal_loadgen.protocol import Operation
from farseal_loadgen.schedule import poisson_schedule, poisson_slices
from farseal_loadgen.table import format_table
from farseal_loadgen.trace import SLOT
from farseal_loadgen.workloads import ArrayWorkload, RocksDbWorkload, seeded_words
from farseal_loadgen.zipf import ZipfWorkload, zipf_ranks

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
    slots = np.zeros(len(rows), SLOT)
    slots["due_ns"], slots["sent_ns"], slots["received_ns"] = (1000 * column for column in times)
    slots["outcome"] = outcomes
    return Trace(operations.astype(np.uint8), slots)


def summarize(trace, start_ns, end_ns, operations, pieces=3, **options):
    tally = Tally(start_ns, end_ns, operations, **options)
    for part in zip(
        np.array_split(trace.operations, pieces), np.array_split(trace.slots, pieces), strict=True
    ):
        tally.add(Trace(*part))
    tally.end_turn()
    return tally.summary()


def percentiles(delays_ns, population):
    histogram = Histogram()
    histogram.record(delays_ns)
    return histogram.percentiles(population)


def near(value):
    """To a histogram's three digits."""
    return pytest.approx(value, rel=0.001)


def stalled_run():
    """Ten seconds at 1,000 requests a second, of a server that answers nothing in the fifth."""
    due_us = poisson_schedule(1000, 10 * SECOND, np.random.default_rng(1)) // 1000
    back_us = np.where(due_us // 10**6 == 4, 5 * 10**6, due_us) + 20
    return make_trace(
        [(Operation.GET, due, due, back, Outcome.RIGHT) for due, back in zip(due_us, back_us, strict=True)]
    )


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


@pytest.mark.parametrize("slice_requests", [3, 30_000, 10**9])
def test_gaps_are_exponential_however_the_schedule_is_sliced(slice_requests):
    due = np.concatenate(list(poisson_slices(50_000, 2 * SECOND, slice_requests, np.random.default_rng(1))))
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
    assert list(percentiles(delays, 1000).values()) == [value and near(value) for value in expected]


def test_no_requests_give_no_percentiles():
    assert set(percentiles(np.empty(0, np.uint64), 0).values()) == {None}


def test_every_request_after_the_warm_up_is_accounted_for(summary):
    counts = [summary[name] for name in ("scheduled", "completed", "lost", "unsent", "wrong")]
    assert counts == [6, 4, 1, 1, 1]
    assert summary["achieved_rps"] == 4000
    assert summary["classes"]["scan"]["scheduled"] == 2


def test_latency_runs_from_the_scheduled_time(summary):
    assert (summary["p50_us"], summary["p99_us"]) == (near(320), None)
    assert summary["classes"]["get"]["p999_us"] == 500
    assert summary["classes"]["scan"]["p50_us"] is None


def test_sender_lag_is_reported():
    trace = make_trace([(Operation.GET, 0, 1, 9, Outcome.RIGHT), (Operation.GET, 5, 45, 50, Outcome.RIGHT)])
    assert summarize(trace, 0, SECOND, CLASSES)["sender_lag"] == {"p50_us": 1, "p99_us": 40, "p999_us": 40}


def test_a_stall_of_one_second_in_ten_gives_a_p99_near_nine_tenths():
    summary = summarize(stalled_run(), 0, 10 * SECOND, CLASSES)
    assert summary["p99_us"] == pytest.approx(900_000, rel=0.03)
    assert summary["p50_us"] == near(20)
    assert not summary["fell_behind"]


@pytest.mark.parametrize(
    ("lag_us", "held", "link", "behind"),
    [
        (900, False, Link.QUEUE, False),
        (1100, False, Link.QUEUE, True),
        (1100, True, Link.QUEUE, False),
        (1100, True, Link.STREAM, False),
        (1100, True, Link.DATAGRAMS, True),
    ],
)
def test_lateness_is_the_generators_unless_the_servers_queue_was_full(lag_us, held, link, behind):
    trace = make_trace(
        [(Operation.GET, due, due + lag_us * (due < 2), 5000, Outcome.RIGHT) for due in range(100)]
    )
    trace.slots["held"] = held
    summary = summarize(trace, 0, SECOND, CLASSES, link=link)
    assert (summary["fell_behind"], summary["sent_late"]) == (behind, 2 * behind)


def test_wire_latency_leaves_out_the_senders_lag_and_unstamped_requests():
    trace = make_trace(
        [(Operation.GET, 0, 500, 530, Outcome.RIGHT)] * 3 + [(Operation.GET, 0, 500, 0, Outcome.LOST)]
    )
    assert summarize(trace, 0, SECOND, CLASSES)["wire"] == {
        "samples": 3,
        "p50_us": 30,
        "p99_us": None,
        "p999_us": None,
    }
    trace.slots["wire_sent_ns"] = [10**18, 10**18, 0, 0]
    trace.slots["wire_received_ns"] = [10**18 + 7000, 0, 10**18, 0]
    wire = summarize(trace, 0, SECOND, CLASSES, link=Link.DATAGRAMS)["wire"]
    assert wire == {"samples": 1, "p50_us": 7, "p99_us": 7, "p999_us": 7}


def test_histograms_have_the_packages_own_buckets():
    delays = (2 ** np.random.default_rng(1).uniform(0, 46, 5000)).astype(np.uint64)
    delays[:6] = [0, 1, 2047, 2048, 4095, 4096]
    ours = Histogram()
    ours.record(delays)
    theirs = HdrHistogram(1, ours.as_hdr().highest_trackable_value, 3)
    for delay in delays.tolist():
        theirs.record_value(delay)
    assert ours.as_hdr().encode() == theirs.encode()


def test_the_interval_log_shows_the_second_that_stalled(tmp_path):
    log = IntervalLog(tmp_path)

    def write(start_ns, end_ns, *histograms):
        log.write(1.7e9 + start_ns / SECOND, 1.7e9 + end_ns / SECOND, *histograms)

    summary = summarize(stalled_run(), 2 * SECOND, 11 * SECOND, CLASSES, on_interval=write)
    log.flush()
    reader = HistogramLogReader(tmp_path / "latency.hlog", HdrHistogram(1, 2**47, 3))
    seconds = list(iter(reader.get_next_interval_histogram, None))
    reader.close()
    assert [second.get_start_time_stamp() for second in seconds] == [
        1.7e12 + 2000 + 1000 * n for n in range(9)
    ]
    assert [n for n, second in enumerate(seconds) if second.get_max_value() > SECOND / 2] == [2]
    assert sum(second.get_total_count() for second in seconds) == summary["completed"]
    assert {second.get_tag() for second in seconds} == {"point-0"}


@pytest.mark.parametrize("theta", [0.01, 0.99, 1, 2.5])
def test_zipf_ranks_follow_the_law(theta):
    counts = np.bincount(zipf_ranks(20, theta, 400_000, np.random.default_rng(1)).astype(int))
    weights = np.arange(1.0, 21) ** -theta
    expected = 400_000 * weights / weights.sum()
    assert ((counts - expected) ** 2 / expected).sum() < 43.8  # chi-squared with 19 degrees, at 0.1%


def test_zipf_keys_reach_every_item_and_spread_the_popular_ones():
    random = np.random.default_rng(1)
    few = ZipfWorkload(ArrayWorkload(800, 1), 0.5).draw(20_000, random)
    assert set(few.requests["index"]) == set(range(100))
    many = ZipfWorkload(ArrayWorkload(1 << 40, 1), 2).draw(20_000, random)
    keys = np.unique(many.requests["index"])
    assert 100 < len(np.unique(keys // 512)) == len(keys) < 1000


def test_output_files_keep_nulls_and_say_what_was_emulated(tmp_path, summary):
    points = [CONDITIONS | summary | {"offered_rps": rate} for rate in (1000, 2000)]
    results.write_data(tmp_path, {"cpu": "any"}, points, complete=True)
    results.write_plot(tmp_path, Run(points))

    assert {path.name for path in tmp_path.iterdir()} == set(results.FILE_NAMES)
    document = json.loads((tmp_path / "results.json").read_text())
    assert document == {"format": 1, "complete": True, "machine": {"cpu": "any"}, "points": points}
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert [(row["offered_rps"], row["p999_us"], row["get_p999_us"]) for row in rows] == [
        ("1000", "", "500.0"),
        ("2000", "", "500.0"),
    ]
    assert (tmp_path / "latency.png").read_bytes().startswith(b"\x89PNG")
    for text in ((tmp_path / "latency.svg").read_text(), format_table(Run(points))):
        for label in ("Emulated", "software RNIC", "3.3 µs of added link delay (an input)", "unanswered"):
            assert label in text


def test_turns_are_pooled():
    once = summarize(stalled_run(), 2 * SECOND, 11 * SECOND, CLASSES)
    seconds = []
    tally = Tally(
        2 * SECOND, 11 * SECOND, CLASSES, on_interval=lambda start, *_: seconds.append(start // SECOND)
    )
    for _ in range(3):
        tally.add(stalled_run())
        tally.end_turn()
    pooled = tally.summary()
    assert pooled["completed"] == 3 * once["completed"]
    assert (pooled["achieved_rps"], pooled["p50_us"]) == (once["achieved_rps"], once["p50_us"])
    assert seconds == 3 * list(range(2, 11))


def curve(fetch, peak_rps, p99s_us, loads=(1000, 2000, 3000)):
    return [
        {"fetch": fetch, "peak_rps": peak_rps, "offered_rps": load, "p99_us": p99, "scheduled": load}
        for load, p99 in zip(loads, p99s_us, strict=True)
    ]


@pytest.mark.parametrize(
    ("yielding", "sentence"),
    [
        (
            curve("yield", 5000, [70, 80, 90]),
            "Yielding is ahead: it peaks at 5,000 requests/s, 2.00 times busy-waiting's 2,500,"
            " and at 2,000 requests/s its P99 is 80 µs against 2,400.",
        ),
        (
            curve("yield", 2050, [70, 80, 90]),
            "Yielding is behind: it peaks at 2,050 requests/s, 0.82 times busy-waiting's 2,500,"
            " and at 1,000 requests/s its P99 is 70 µs against 60.",
        ),
        (
            curve("yield", 2600, [None] * 3),
            "Yielding is level: it peaks at 2,600 requests/s, 1.04 times busy-waiting's 2,500.",
        ),
        (curve("yield", 5000, [70, 80, 90], loads=(2000, 4000, 6000)), None),
        ([], None),
        ([point | {"local_bytes": 1} for point in curve("yield", 5000, [70, 80, 90])], None),
    ],
)
def test_the_comparison_says_what_the_figures_do(yielding, sentence):
    points = curve("busy", 2500, [60, 2400, 90_000]) + yielding
    assert compare_fetches(curves_of(Run(points))) == sentence


def test_a_folder_that_cannot_be_written_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(LoadError, match="cannot write results"):
        results.prepare_folder(tmp_path / "file" / "out")


def test_the_generator_does_not_depend_on_the_command():
    modules = ", ".join(f"farseal_loadgen.{name}" for name in ("generator", "progress", "results", "table"))
    script = f"import sys; sys.path[:] = {sys.path!r}; import {modules}; sys.exit('farseal' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
