"""Every layout of vector file gives the same vectors, or a message that names the cause."""

import os
import struct

import numpy as np
import pytest

from farseal.errors import FarsealError
from farseal.vectors import matrix
from farseal.vectors.data_set import Base, Searches, choose_metric
from farseal.vectors.feed import Feed
from farseal.vectors.files import read_truth
from vector_files import save, save_hdf5

ROWS = np.random.default_rng(1).integers(0, 128, (600, 24))
ENTRY = 4 * 24 + 8
ALL = 1 << 40
CHUNKED = {"chunks": (50, 8), "compression": "gzip"}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(matrix, "_BLOCK_BYTES", 7000)


def loaded(path, size=ALL):
    base = Base.of(path, size, least_size_bytes=1)
    stream = b"".join(base.stream())
    component = {"fbin": "<f4", "u8bin": "u1", "i8bin": "i1"}[base.format]
    return np.frombuffer(stream[8:], component).reshape(struct.unpack("<II", stream[:8]))


@pytest.mark.parametrize(
    "ending", ["bvecs", "fvecs", "ivecs", "fbin", "f16bin", "u8bin", "i8bin", "npy", "hdf5", "h5"]
)
def test_each_layout_in_any_letter_case(ending, tmp_path):
    rows = ROWS + {"bvecs": 128, "u8bin": 128}.get(ending, -128)
    for name in (ending, ending.upper(), f"{ending}.crop_nb_600"):
        path = save(tmp_path / f"base.{ending}", rows).rename(tmp_path / f"a.b.{name}")
        assert np.array_equal(loaded(path), rows)
        assert np.array_equal(loaded(path, 99 * ENTRY + 1), rows[:100])


@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f4", "<f8", ">f8", "u1", "i1", ">i2", "<i8"])
def test_each_type_and_order(dtype, tmp_path):
    rows = ((ROWS - 64) / 4 if "f" in dtype else ROWS * 2 if dtype == "u1" else ROWS - 64).astype(dtype)
    for path in (
        save(tmp_path / "c.npy", rows),
        save(tmp_path / "fortran.npy", np.asfortranarray(rows)),
        save_hdf5(tmp_path / "plain.hdf5", train=rows),
        save_hdf5(tmp_path / "chunked.hdf5", layout=CHUNKED, train=rows),
    ):
        assert np.array_equal(loaded(path), rows)


@pytest.mark.parametrize(
    ("name", "write", "least_whole"),
    [
        *((f"base.{ending}", save, 350) for ending in ("bvecs", "fvecs", "fbin", "u8bin", "i8bin", "npy")),
        ("base.hdf5", lambda path, rows: save_hdf5(path, "angular", train=rows, test=rows[:9]), 300),
        ("chunked.hdf5", lambda path, rows: save_hdf5(path, "angular", CHUNKED, train=rows), 100),
    ],
)
def test_a_file_that_is_cut_short_gives_exactly_its_whole_part(name, write, least_whole, tmp_path):
    path = write(tmp_path / name, ROWS + 1 & 127)
    os.truncate(path, path.stat().st_size * 3 // 5 + 1)
    with pytest.raises(
        FarsealError, match=r"is truncated: it has \d+ .*rows whole.*--size \d+ or less"
    ) as refusal:
        loaded(path)
    size = int(str(refusal.value).split()[-3])
    assert size >= least_whole * ENTRY
    assert np.array_equal(loaded(path, size), (ROWS + 1 & 127)[: size // ENTRY])
    with pytest.raises(FarsealError, match="is truncated"):
        loaded(path, size + 1)
    with pytest.raises(FarsealError, match=r"are needed$"):  # and no advice that --size would refuse
        Base.of(path, size + 1, least_size_bytes=size + 1)
    assert Searches.of(Base.of(path, size), None, None) == Searches(None, None)
    assert choose_metric(None, path, None) == ("cosine" if name.endswith("hdf5") else "l2")


@pytest.mark.parametrize("layout", [None, CHUNKED])
def test_no_cut_of_an_hdf5_file_gives_wrong_vectors(layout, tmp_path):
    path = save_hdf5(tmp_path / "a.hdf5", "angular", layout, test=ROWS[:50], train=ROWS[:200])
    outcomes = set()
    for length in range(path.stat().st_size, 0, -211):
        os.truncate(path, length)
        try:
            metric, rows = choose_metric(None, path, None), loaded(path, 100 * ENTRY)
        except FarsealError:
            outcomes.add("refused")
        else:
            assert (metric, rows.tolist()) == ("cosine", ROWS[:100].tolist())
            outcomes.add("read")
    assert outcomes == {"read", "refused"}


def test_the_header_may_still_say_a_billion(tmp_path):
    path = tmp_path / "base.1B.u8bin"
    path.write_bytes(struct.pack("<II", 10**9, 24) + ROWS.astype("u1").tobytes())
    assert np.array_equal(loaded(path, 600 * ENTRY), ROWS)
    with pytest.raises(FarsealError, match="has 600 of its 1,000,000,000 rows whole"):
        loaded(path)


def test_a_file_by_columns_has_only_the_rows_that_reach_its_last_column(tmp_path):
    path = save(tmp_path / "base.npy", np.asfortranarray(ROWS.astype("f4")))
    os.truncate(path, path.stat().st_size - 4 * 100)
    assert np.array_equal(loaded(path, 500 * ENTRY), ROWS[:500])
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(FarsealError, match=r"has 0 of its 600 rows whole, and 1 are needed$"):
        loaded(path, 1)


def raw(contents):
    return lambda path: path.write_bytes(contents)


def saved(rows):
    return lambda path: save(path, rows)


def with_value(value):
    rows = ROWS.astype(float)
    rows[333, 5] = value
    return saved(rows)


@pytest.mark.parametrize(
    ("name", "write", "problem"),
    [
        ("a.fbin", raw(b""), "is empty"),
        ("a.fbin", raw(b"\1\0\0\0\1"), "ends inside its header"),
        ("a.fbin", saved(np.zeros((0, 8))), "has no vectors"),
        ("a.fbin", saved(np.zeros((1, 4097))), "dimension 4097, which is not from 1 to 4096"),
        ("a.u8bin", raw(struct.pack("<II8f", 2, 4, *range(8))), "the right ending"),
        ("a.fvecs", raw(struct.pack("<i2fi2f", 2, 0, 0, 3, 0, 0)), "vector 1 has 3, and the first has 2"),
        ("a.fvecs", raw(b"\xff" * 9), "the dimension -1"),
        ("a.npy", raw(b"0.5,0.25\n"), "no header of a .npy file"),
        ("a.npy", saved(np.zeros(8)), r"the shape \(8,\)"),
        ("a.npy", saved(np.zeros((2, 3, 4))), r"the shape \(2, 3, 4\)"),
        ("a.npy", saved(np.zeros((2, 3), object)), "the type object"),
        ("a.npy", saved(np.zeros((2, 3), complex)), "the type complex128"),
        ("a.npy", lambda path: path.write_bytes(2 * save(path, ROWS).read_bytes()), "saved to several times"),
        ("a.npy", with_value(np.nan), "not finite, or is beyond 1e17, in vector 333"),
        ("a.npy", with_value(1e300), "not finite, or is beyond 1e17, in vector 333"),
        ("a.hdf5", raw(b"<html>404</html>"), "cannot be read as HDF5"),
        ("a.hdf5", lambda path: save_hdf5(path, vectors=ROWS), "no data set 'train'.* it has 'vectors'"),
        ("a.hdf5", saved(ROWS > 0), "the type bool"),
        ("a.hdf5", lambda path: os.truncate(save(path, ROWS), 700), "is truncated"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(name, write, problem, tmp_path):
    write(tmp_path / name)
    with pytest.raises(FarsealError, match=f"{name}.*{problem}"):
        loaded(tmp_path / name)


@pytest.mark.parametrize(
    ("distance", "metric"), [("euclidean", "l2"), (np.bytes_(b"angular"), "cosine"), ("dot", "ip")]
)
def test_an_hdf5_file_names_its_metric(distance, metric, tmp_path):
    path = save_hdf5(tmp_path / "a.hdf5", distance, train=ROWS)
    assert choose_metric(None, path, None) == choose_metric(metric, path, None) == metric
    other = "ip" if metric == "l2" else "l2"
    for files in ((path, None), (None, path)):
        with pytest.raises(FarsealError, match=f"is for --metric {metric}, and not for {other}"):
            choose_metric(other, *files)
    with pytest.raises(FarsealError, match="the distance 'hamming'"):
        choose_metric(None, save_hdf5(path, "hamming", train=ROWS), None)


def test_each_layout_of_ground_truth(tmp_path):
    ids = np.arange(2**24, 2**24 + 60).reshape(3, 20)  # beyond what a float holds
    with_distances = save(tmp_path / "a.ibin", ids).read_bytes() + bytes(4 * ids.size)
    for name in ("gt100.BIN", "bigann-100M", "b.ibin"):
        (tmp_path / name).write_bytes(with_distances)
    save(tmp_path / "a.ivecs", ids)
    save(tmp_path / "a.npy", ids.astype(">u8"))
    save_hdf5(tmp_path / "a.h5", neighbors=ids)
    for path in tmp_path.iterdir():
        assert np.array_equal(read_truth(path, 3, 2**25), ids[:, :10])


@pytest.mark.parametrize(
    ("name", "rows", "problem"),
    [
        ("distances.fbin", np.ones((3, 10)), "holds float32"),
        ("a.ibin", np.ones((3, 10)), "names a vector twice"),
        ("a.ibin", np.arange(-1, 29).reshape(3, 10), "names vector -1"),
    ],
)
def test_what_is_no_ground_truth_is_refused(name, rows, problem, tmp_path):
    with pytest.raises(FarsealError, match=problem):
        read_truth(save(tmp_path / name, rows), 3, 100)


def test_a_feed_ends_when_its_reader_leaves_early():
    def endless():
        try:
            while True:
                yield bytes(1 << 20)
        finally:
            closed.append(True)

    closed = []
    with Feed(endless()) as feed:
        assert os.read(feed.descriptor, 1) == b"\0"
    assert closed
