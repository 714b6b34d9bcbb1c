"""The metrics and recall against numpy, and long vectors on each way to a server."""

import json
import struct

import numpy as np
import pytest

from farseal.errors import FarsealError
from farseal.measuring.faiss_options import METRICS, FaissOptions
from farseal.paging import Paging
from farseal_loadgen.faiss_workload import entry_bytes, make_searches
from farseal_loadgen.parts import packets_of
from helpers import run_farseal
from vector_files import farness, nearest, normal, save, save_hdf5

pytestmark = pytest.mark.alone

MIB = 1 << 20
BASE, QUERIES = normal(1500, 24, 1), normal(120, 24, 2)


def workload_of(folder, base, queries, truth=None, size=MIB, **options):
    arrays = {"base.npy": base, "queries.fbin": queries, "truth.ibin": truth}
    files = [None if rows is None else save(folder / name, rows) for name, rows in arrays.items()]
    return FaissOptions(*files, **options).workload(size, 1)


def numpy_recall(base, queries, metric, answered):
    distances = farness(base, queries, metric)
    tenth = np.sort(distances, axis=1)[:, 9:10]
    return np.mean((np.take_along_axis(distances, answered, axis=1) <= tenth) & (answered >= 0))


@pytest.mark.parametrize("metric", METRICS)
def test_probing_every_list_is_exact(metric, tmp_path):
    workload = workload_of(tmp_path, BASE, QUERIES, nprobe=16, metric=metric)
    assert np.array_equal(workload.answers["ids"], nearest(BASE, QUERIES, metric))
    right = np.sort(farness(BASE, QUERIES, metric), axis=1)[:, :10]
    assert np.allclose(workload.answers["distances"], right if metric == "l2" else -right, rtol=1e-5)
    assert (workload.conditions["recall"], workload.conditions["metric"]) == (1, metric)


@pytest.mark.parametrize("nprobe", [1, 16])
@pytest.mark.parametrize("metric", METRICS)
def test_equally_near_neighbours_count_as_in_brute_force(metric, nprobe, tmp_path):
    base, queries = np.tile(BASE[:300], (4, 1)), QUERIES[:100]
    last_copies_first = len(base) - 1 - nearest(base[::-1], queries, metric)
    by_file, by_force = (
        workload_of(tmp_path, base, queries, truth, nprobe=nprobe, metric=metric)
        for truth in (last_copies_first, None)
    )
    right = numpy_recall(base, queries, metric, by_file.answers["ids"])
    assert 0.3 < right < 0.9 if nprobe == 1 else right == 1
    assert by_file.conditions["recall"] == by_force.conditions["recall"] == pytest.approx(right)


@pytest.mark.parametrize("metric", ["ip", "cosine"])
def test_a_query_from_the_base_gets_no_credit_for_itself(metric, tmp_path):
    workload = workload_of(tmp_path, BASE, None, metric=metric)
    truth, answered = nearest(BASE, BASE[:100], metric), workload.answers["ids"]
    found = [other in answered[own] for own in range(100) for other in truth[own] if other != own]
    assert workload.conditions["recall"] == pytest.approx(np.mean(found), abs=1e-5)


def test_the_cosine_takes_zeros_and_tiny_vectors(tmp_path):
    base, queries = BASE.copy(), QUERIES.copy()
    base[::7], queries[0] = 0, 0
    base[1::7] *= 1e-30
    workload = workload_of(
        tmp_path, base, queries, nearest(base, queries, "cosine"), nprobe=16, metric="cosine"
    )
    assert np.array_equal(workload.answers["ids"][1:], nearest(base, queries[1:], "cosine"))
    assert not workload.answers["distances"][0].any()
    assert workload.conditions["recall"] == 1


@pytest.mark.parametrize("metric", METRICS)
def test_a_ground_truth_of_something_else_is_refused(metric, tmp_path):
    late_mistake = nearest(BASE, QUERIES, metric)
    late_mistake[-1] = late_mistake[0]
    for truth in (
        *(nearest(BASE, QUERIES, other) for other in METRICS if other != metric),
        nearest(BASE[:1450], QUERIES, metric),
        nearest(normal(1500, 24, 3), QUERIES, metric),
        late_mistake,
    ):
        with pytest.raises(FarsealError, match=r"truth\.ibin is the ground truth of other vectors"):
            workload_of(tmp_path, BASE, QUERIES, truth, metric=metric)


def test_a_ground_truth_that_was_rounded_otherwise_is_taken(tmp_path):
    base, queries = BASE + np.float32(100), QUERIES + np.float32(100)
    by_products = np.argsort((base**2).sum(axis=1) - 2 * np.einsum("qd,bd->qb", queries, base), axis=1)[
        :, :10
    ]
    assert not np.array_equal(by_products, nearest(base, queries))
    assert workload_of(tmp_path, base, queries, by_products, nprobe=16).conditions["recall"] == 1


def test_one_hdf5_file_gives_everything(tmp_path):
    truth = nearest(BASE, QUERIES, "cosine", 100)
    options = FaissOptions(
        save_hdf5(tmp_path / "a.HDF5", "angular", train=BASE, test=QUERIES, neighbors=truth)
    )
    whole, part = (options.workload(count * entry_bytes(24), 1) for count in (1500, 1000))
    assert np.array_equal(whole.queries, QUERIES)
    assert np.array_equal(part.queries, QUERIES)
    assert (whole.conditions["metric"], whole.conditions["ground_truth"]) == ("cosine", "a.HDF5")
    assert whole.conditions["recall"] == pytest.approx(
        numpy_recall(BASE, QUERIES, "cosine", whole.answers["ids"]), abs=1e-5
    )
    assert part.conditions["ground_truth"] == "brute force"


@pytest.mark.parametrize(("host", "workers"), [("linux", 3), ("unikernel", 2)])
def test_the_longest_vectors_get_the_same_bits_from_parts_in_any_order(host, workers, tmp_path):
    options = FaissOptions(save(tmp_path / "base.npy", normal(100, 4096, 4)), lists=2, metric="cosine")
    workload = options.workload(2 * MIB, 1)
    searches = make_searches(workload.queries[:20])  # all have one id
    packets = [packet for search in searches for packet in packets_of(search.tobytes())]
    packets = [packets[at] for at in np.random.default_rng(0).permutation(len(packets))]
    with options.node(host, 2 * MIB, 1, Paging(MIB, memnode_bytes=64 * MIB, workers=workers)) as node:
        node.wait_until_serving()
        replies = node.exchange(packets, len(searches))
    assert {struct.unpack_from("<H", reply, 6) for reply in replies} == {(0,)}
    assert {reply[16:] for reply in replies} == {answer.tobytes() for answer in workload.answers[:20]}


def test_sweep_takes_the_start_of_a_download_of_text_embeddings(tmp_path):
    path = tmp_path / "base.FBIN"
    path.write_bytes(struct.pack("<II", 10**9, 768) + normal(400, 768, 5).tobytes()[:-1])
    command = ["sweep", "--app", "faiss", "--host", "linux", "--vectors", path, "--out", tmp_path / "out"]
    refused = run_farseal(*command)
    assert refused.returncode == 1
    assert b"has 399 of its 1,000,000,000 rows whole" in refused.stderr
    run = run_farseal(*command, "--size", "1M", "--metric", "ip", "--rates", 100, "--duration", "300ms")
    assert run.returncode == 0, run.stderr
    (point,) = json.loads((tmp_path / "out/results.json").read_text())["points"]
    assert (point["dimension"], point["metric"], point["wrong"]) == (768, "ip", 0)
    assert point["completed"] > 0


def test_a_bad_vector_late_in_the_base_ends_serve_with_one_message(tmp_path):
    base = normal(3000, 512, 6)
    base[2900, 1] = np.inf
    command = [
        "--host",
        "linux",
        "--listen",
        "udp://127.0.0.1:0",
        "--vectors",
        save(tmp_path / "a.npy", base),
    ]
    run = run_farseal("serve", "faiss", *command)
    assert run.returncode == 1
    assert run.stderr.decode().splitlines() == [
        f"farseal: {tmp_path}/a.npy has a value that is not finite, or is beyond 1e17, in vector 2900"
    ]
