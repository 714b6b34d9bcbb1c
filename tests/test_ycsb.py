"""YCSB's mixes as the load generator draws them, and the options that choose one."""

import click
import numpy as np
import pytest

from farseal.measuring.record_options import MIX_NAMES, RecordOptions
from farseal_loadgen.protocol import Operation
from farseal_loadgen.ycsb import FROM_NEWEST, MIXES, YcsbWorkload

DRAWS = 100_000


def draw(mix, keys=None):
    workload = YcsbWorkload(mix, 10 << 20, 1024, 1, keys)
    return workload, workload.draw(DRAWS, np.random.default_rng(1)).requests


@pytest.mark.parametrize(
    ("mix", "shares"),
    [
        ("ycsb-a", {"GET": 0.5, "SET": 0.5}),
        ("ycsb-b", {"GET": 0.95, "SET": 0.05}),
        ("ycsb-c", {"GET": 1}),
        ("ycsb-d", {"GET": 0.95, "INSERT": 0.05}),
        ("ycsb-e", {"SCAN": 0.95, "INSERT": 0.05}),
        ("ycsb-f", {"GET": 0.5, "RMW": 0.5}),
    ],
)
def test_a_mix_has_ycsbs_shares(mix, shares):
    operations, counts = np.unique(draw(mix)[1]["operation"], return_counts=True)
    drawn = {Operation(operation).name: n / DRAWS for operation, n in zip(operations, counts, strict=True)}
    assert drawn == pytest.approx(shares, abs=0.005)


def test_scans_are_from_1_to_100_records_long():
    requests = draw("ycsb-e")[1]
    lengths = requests["count"][requests["operation"] == Operation.SCAN]
    assert set(lengths) == set(range(1, 101))
    assert lengths.mean() == pytest.approx(50.5, abs=0.5)


def test_the_most_popular_key_is_ycsbs():
    workload, requests = draw("ycsb-c")
    counts = np.bincount(requests["index"].astype(np.int64))
    # YCSB's first key is user6284781860667377211, and its zeta of ten billion is 26.469.
    assert counts.argmax() == 6284781860667377211 % workload.items
    assert counts.max() / DRAWS == pytest.approx(1 / 26.469, rel=0.05)
    assert len(counts) <= workload.items


def test_ycsb_d_counts_back_from_the_newest_record_unless_keys_are_given():
    workload, requests = draw("ycsb-d")
    distances = requests["index"][requests["operation"] == Operation.GET] ^ np.uint64(FROM_NEWEST)
    assert distances.max() < workload.items
    assert np.bincount(distances.astype(np.int64)).argmax() == 0
    assert workload.conditions["keys"] == "latest"
    for keys, name, is_skewed in ((0.0, "uniform", False), (1.2, "zipf:1.2", True)):
        workload, requests = draw("ycsb-d", keys)
        reads = requests["index"][requests["operation"] == Operation.GET]
        assert reads.max() < workload.items
        assert (np.bincount(reads.astype(np.int64)).max() > DRAWS / 100) == is_skewed
        assert workload.conditions["keys"] == name


def test_the_option_offers_every_mix():
    assert tuple(MIXES) == MIX_NAMES


@pytest.mark.parametrize(
    ("app", "records", "message"),
    [
        ("array", RecordOptions("ycsb-a"), "--mix is for .*array has no records"),
        ("faiss", RecordOptions(None, 100), "--value-size is for"),
        (None, RecordOptions("ycsb-a"), "makes its own requests"),
        ("memcached", RecordOptions("ycsb-e"), "which cannot scan"),
        ("rocksdb", RecordOptions(None, 65537), "at most 64 KiB for rocksdb"),
    ],
)
def test_options_that_do_not_suit_the_application_are_refused(app, records, message):
    with pytest.raises(click.UsageError, match=message):
        records.check(app)
