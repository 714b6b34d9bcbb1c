"""FAISS on both hosts against its all-local run, and that run against numpy."""

import json
import os
import struct
import subprocess

import numpy as np
import pytest

from farseal import native
from farseal.errors import FarsealError
from farseal.image import Image
from farseal.measuring.faiss_options import FaissOptions
from farseal.node import ComputeNode
from farseal.paging import Paging
from farseal_loadgen.faiss_workload import entry_bytes, make_searches
from helpers import run_farseal

pytestmark = pytest.mark.alone

MIB = 1 << 20
SMALL_CACHE = Paging(256 << 10, memnode_bytes=64 * MIB)
COMPONENTS = {".bvecs": "u1", ".fvecs": "<f4", ".ivecs": "<i4"}
HEADER_BYTES = 16
BAD_LENGTH, BAD_OPERATION, BAD_INDEX, BAD_COUNT, BAD_VECTOR = 3, 4, 5, 6, 8


def encode(rows, suffix):
    return b"".join(
        struct.pack("<i", len(row)) + np.asarray(row, COMPONENTS[suffix]).tobytes() for row in rows
    )


def write(path, rows):
    path.write_bytes(encode(rows, path.suffix))
    return path


def random_rows(count, dimension, suffix, seed):
    random = np.random.default_rng(seed)
    if suffix == ".fvecs":
        return random.normal(size=(count, dimension)).astype(np.float32)
    return random.integers(0 if suffix == ".bvecs" else -128, 256, (count, dimension))


def true_neighbours(base, queries):
    distances = ((queries[:, np.newaxis].astype(float) - base) ** 2).sum(axis=2)
    ids = np.argsort(distances, axis=1)[:, :10]
    return ids, np.take_along_axis(distances, ids, axis=1)


def ask(node, requests):
    """Each request's status and body, in the requests' order."""
    numbered = [request[:8] + struct.pack("<Q", n) + request[16:] for n, request in enumerate(requests)]
    replies = sorted(node.exchange(numbered), key=lambda reply: struct.unpack_from("<Q", reply, 8))
    return [(struct.unpack_from("<H", reply, 6)[0], reply[HEADER_BYTES:]) for reply in replies]


def assert_answers_as_all_local(node, workload, count):
    with node:
        node.wait_until_serving()
        fetches_before = node.counters()["fetches"]
        replies = ask(node, [request.tobytes() for request in make_searches(workload.queries[:count])])
        assert node.counters()["fetches"] > fetches_before
    assert replies == [(0, answer.tobytes()) for answer in workload.answers[:count]]
    assert node.wait() == 0


@pytest.mark.parametrize("prefetch", ["none", "auto"])
@pytest.mark.parametrize("fetch", ["busy", "yield"])
def test_far_lists_answer_as_local_ones(fetch, prefetch):
    options = FaissOptions(nprobe=2)
    node = options.node("linux", 4 * MIB, 7, Paging(MIB, fetch, prefetch=prefetch))
    assert_answers_as_all_local(node, options.workload(4 * MIB, 7), 60)


def test_several_workers_search_at_once():
    node = FaissOptions().node("linux", 4 * MIB, 7, Paging(2 * MIB, workers=3))
    assert_answers_as_all_local(node, FaissOptions().workload(4 * MIB, 7), 200)


def test_it_boots_as_an_image(tmp_path):
    path = tmp_path / "faiss.img"
    program = native.app_path("faiss", "unikernel")
    made = run_farseal("image", "-o", path, "--", program, "--size", 2 * MIB, "--seed", 3)
    assert made.returncode == 0, made.stderr
    node = ComputeNode("unikernel", Image.load(path), Paging(MIB, memnode_bytes=64 * MIB))
    assert_answers_as_all_local(node, FaissOptions().workload(2 * MIB, 3), 30)


@pytest.mark.parametrize("host", ["linux", "unikernel"])
def test_a_file_of_fractions_gives_the_same_bits_on_each_host(host, tmp_path):
    options = FaissOptions(write(tmp_path / "base.fvecs", random_rows(5000, 33, ".fvecs", 1)), lists=20)
    size = 4500 * entry_bytes(33)
    workload = options.workload(size, 1)
    assert workload.conditions["vectors"] == 4500
    assert_answers_as_all_local(options.node(host, size, 1, SMALL_CACHE), workload, 40)


def test_the_seed_chooses_the_synthetic_data():
    first, second = (FaissOptions().workload(MIB, seed) for seed in (1, 2))
    assert first.conditions["dataset"] == "synthetic"
    assert not np.array_equal(first.queries, second.queries)


@pytest.mark.parametrize("suffix", COMPONENTS)
def test_probing_every_list_finds_the_true_neighbours(suffix, tmp_path):
    base, queries = random_rows(1500, 24, suffix, 2), random_rows(20, 24, suffix, 3)
    files = write(tmp_path / f"base{suffix}", base), write(tmp_path / f"queries{suffix}", queries)
    workload = FaissOptions(*files, nprobe=16).workload(MIB, 1)
    ids, distances = true_neighbours(base, queries)
    assert np.array_equal(workload.queries, queries)  # bytes above 127 stay positive
    assert np.array_equal(workload.answers["ids"], ids)
    assert np.allclose(workload.answers["distances"], distances, rtol=1e-5)
    assert workload.conditions["recall"] == 1


def test_recall_is_the_share_of_true_neighbours_found(tmp_path):
    base, queries = random_rows(2000, 16, ".fvecs", 4), random_rows(50, 16, ".fvecs", 5)
    files = write(tmp_path / "base.fvecs", base), write(tmp_path / "queries.fvecs", queries)
    ids, _ = true_neighbours(base, queries)
    workload = FaissOptions(*files).workload(MIB, 1)
    share = np.mean([np.isin(*pair) for pair in zip(ids, workload.answers["ids"], strict=True)])
    assert 0.1 < share < 0.9
    assert workload.conditions["recall"] == pytest.approx(share, abs=1e-5)

    def recall_against(name, rows):
        return FaissOptions(*files, write(tmp_path / name, rows)).workload(MIB, 1).conditions["recall"]

    assert recall_against("true.ivecs", ids) == workload.conditions["recall"]
    with pytest.raises(FarsealError, match="ground truth of other vectors"):
        recall_against("shifted.ivecs", np.roll(ids, 1, axis=0))


def test_a_query_from_the_base_gets_no_credit_for_finding_itself(tmp_path):
    base = random_rows(2000, 16, ".fvecs", 4)
    workload = FaissOptions(write(tmp_path / "base.fvecs", base)).workload(MIB, 1)
    ids, _ = true_neighbours(base, workload.queries[:100])
    share = np.mean([np.isin(*pair) for pair in zip(ids[:, 1:], workload.answers["ids"][:100], strict=True)])
    assert 0.1 < share < 0.9
    assert workload.conditions["recall"] == pytest.approx(share, abs=1e-5)


def test_a_base_of_three_vectors_leaves_places_unfilled(tmp_path):
    base = write(tmp_path / "base.bvecs", [[0], [10], [250]])
    workload = FaissOptions(base, nprobe=99).workload(MIB, 1)
    assert workload.answers["ids"][2].tolist() == [2, 1, 0] + 7 * [-1]
    assert workload.conditions["recall"] == 1


def test_bad_requests_are_refused_and_the_server_carries_on():
    workload = FaissOptions().workload(MIB, 1)
    good = make_searches(workload.queries[:1]).tobytes()

    def with_count(count, request=good):
        return request[:24] + struct.pack("<Q", count) + request[32:]

    cases = [
        (good[:-1], BAD_LENGTH),
        (good[:32], BAD_LENGTH),
        (good + bytes(4), BAD_LENGTH),
        (with_count(127, good[:-4]), BAD_COUNT),
        (with_count(129, good + bytes(4)), BAD_COUNT),
        (with_count(0, good[:32]), BAD_COUNT),
        (with_count(2**62 + 128), BAD_COUNT),  # its length in bytes wraps to the right one
        (good[:16] + struct.pack("<Q", 1) + good[24:], BAD_INDEX),
        (with_count(1, good[:5] + b"\2" + good[6:32]), BAD_OPERATION),
        *((good[:-4] + struct.pack("<f", value), BAD_VECTOR) for value in (np.nan, np.inf, -1e30)),
    ]
    with FaissOptions().node("linux", MIB, 1, SMALL_CACHE) as node:
        node.wait_until_serving()
        replies = ask(node, [request for request, _ in cases] + [good])
    assert replies == [(status, b"") for _, status in cases] + [(0, workload.answers[0].tobytes())]


ROWS = encode(np.ones((50, 8)), ".fvecs")
BAD_BASES = {
    "is empty": b"",
    "is truncated: it ends inside": ROWS[:3],
    "is truncated: vector 49": ROWS[:-5],
    "is truncated: vector 50": ROWS + b"\x08\0",
    "has the dimension 0": bytes(36),
    "has the dimension -1": b"\xff" * 36,
    "has the dimension 4097": encode([np.ones(4097)], ".fvecs"),
    "has an inconsistent dimension: vector 50 has 9": ROWS + encode([np.ones(9)], ".fvecs"),
    "has an inconsistent dimension: vector 50 has 17": ROWS + encode([np.ones(17)], ".fvecs"),
    "has a value that is not finite": ROWS + encode([[np.nan] * 8], ".fvecs"),
    "has a value that is not finite, or is beyond 1e17, in vector 0": encode([[1e30] * 8], ".fvecs") + ROWS,
}


@pytest.mark.parametrize("problem", BAD_BASES)
def test_a_bad_base_is_named_from_a_file_and_from_a_pipe(problem, tmp_path):
    path = tmp_path / "base.fvecs"
    path.write_bytes(BAD_BASES[problem])
    for flags, name in (([path], path), (["-", "--format", "fvecs"], "standard input")):
        argv = [native.app_path("faiss", "linux"), "--vectors", *flags]
        run = subprocess.run(argv, input=BAD_BASES[problem], capture_output=True, timeout=60, check=False)
        assert run.returncode == 1
        assert run.stderr.decode().startswith(f"farseal: faiss: {name} {problem}")


@pytest.mark.parametrize(
    ("name", "contents"),
    [("base.FVECS", ROWS[:-5]), ("base.I8bin", struct.pack("<II", 10**9, 8) + bytes(49 * 8 + 3))],
    ids=["vecs", "bin"],
)
def test_the_programs_take_the_whole_part_of_a_file_that_is_cut_short(name, contents, tmp_path):
    (tmp_path / name).write_bytes(contents)
    argv = [native.built("libexec/faiss-reference"), "--vectors", tmp_path / name, "--size"]
    enough, more = (
        subprocess.run([*argv, str(count * entry_bytes(8))], capture_output=True, timeout=60, check=False)
        for count in (49, 50)
    )
    assert json.loads(enough.stdout.partition(b"\n")[0])["vectors"] == 49
    assert b"is truncated: vector 49" in more.stderr


def test_the_guest_names_a_truncated_input():
    command = ["boot", "--", native.app_path("faiss", "unikernel"), "--vectors", "-", "--format", "fvecs"]
    run = run_farseal(*command, input=ROWS[:-5])
    assert run.returncode == 1
    assert b"farseal: faiss: standard input is truncated" in run.stderr


@pytest.mark.parametrize(
    ("queries", "truth", "problem"),
    [
        (np.ones((2, 9)), None, "wrong dimension: 9, and the base vectors have 8"),
        (np.ones((2, 8)), [range(10)], "has 1 rows for 2 queries"),
        (np.ones((1, 8)), [range(9)], "recall needs 10 neighbours"),
        (np.ones((1, 8)), [range(41, 51)], "another base or --size: it names vector 50"),
    ],
)
def test_queries_and_ground_truth_must_fit_the_base(queries, truth, problem, tmp_path):
    options = FaissOptions(
        write(tmp_path / "base.fvecs", random_rows(50, 8, ".fvecs", 6)),
        write(tmp_path / "queries.fvecs", queries),
        truth and write(tmp_path / "truth.ivecs", truth),
    )
    with pytest.raises(FarsealError, match=problem):
        options.workload(MIB, 1)


@pytest.mark.parametrize(
    ("app", "flag", "name", "content", "status", "problem"),
    [
        ("faiss", "--vectors", "base.fvecs", b"", 1, "base.fvecs is empty"),
        ("faiss", "--vectors", "base.fvecs", ROWS[:-5], 1, "base.fvecs is truncated"),
        ("faiss", "--vectors", "base.bin", ROWS, 2, "is not named .bvecs"),
        ("faiss", "--ground-truth", "truth.ivecs", ROWS, 2, "needs the --queries"),
        ("array", "--vectors", "base.fvecs", ROWS, 2, "--vectors is only for faiss"),
    ],
    ids=["empty", "truncated", "unknown format", "no queries", "another app"],
)
def test_sweep_explains_a_mistake(app, flag, name, content, status, problem, tmp_path):
    (tmp_path / name).write_bytes(content)
    run = run_farseal("sweep", "--app", app, flag, tmp_path / name, "--out", tmp_path / "out")
    assert run.returncode == status
    assert problem in run.stderr.decode()


def sweep_one_point(out, *options):
    run = run_farseal("sweep", "--app", "faiss", "--rates", 50, "--duration", "300ms", "--out", out, *options)
    assert run.returncode == 0, run.stderr
    (point,) = json.loads((out / "results.json").read_text())["points"]
    assert point["completed"] > 0
    assert point["wrong"] == 0
    assert 0 < point["recall"] <= 1
    return point


def test_sweep_loads_a_whole_file_and_names_it(tmp_path):
    base = write(tmp_path / os.fsdecode(b"$_$ \xff.bvecs"), random_rows(3000, 128, ".bvecs", 7))
    point = sweep_one_point(tmp_path, "--host", "linux", "--vectors", base, "--nprobe", 3)
    assert (point["dataset"], point["nprobe"]) == ("$_$ \N{REPLACEMENT CHARACTER}.bvecs", 3)
    assert point["data_bytes"] == 3000 * 520
    assert point["local_bytes"] < point["data_bytes"]


@pytest.mark.long
@pytest.mark.longest
def test_sweep_in_the_unikernel_labels_synthetic_vectors(tmp_path):
    assert sweep_one_point(tmp_path, "--size", "16M")["dataset"] == "synthetic"
    assert "Synthetic vectors" in (tmp_path / "latency.svg").read_text()
