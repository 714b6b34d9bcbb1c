"""farseal sweep and farseal demo, end to end."""

import json
import re
import signal
import subprocess
import time

import pytest

from farseal import native
from farseal.errors import FarsealError
from farseal.measuring import sweeping
from farseal.measuring.applications import Application, application_node
from farseal.measuring.subject import Setup
from farseal.paging import Paging
from farseal.units import MIB
from farseal_loadgen.generator import LoadGenerator
from farseal_loadgen.interval_log import LOG_NAMES
from farseal_loadgen.results import FILE_NAMES
from farseal_loadgen.workloads import WORKLOADS, ArrayWorkload
from helpers import skip_if_off
from in_process import usage_error

pytestmark = pytest.mark.alone

COMMAND = native.built("bin/farseal").resolve()


def array_sweep(size_bytes, pagings, rate_rps, out, **more):
    places = [Setup("linux", paging) for paging in pagings]
    return sweeping.Sweep(Application("array", size_bytes, 1), places, [rate_rps], 10**8, out, **more)


def farseal(words, folder):
    return skip_if_off(subprocess.run([COMMAND, *words.split()], capture_output=True, text=True, cwd=folder))


def read_results(folder):
    assert {path.name for path in folder.iterdir()} == {*FILE_NAMES, *LOG_NAMES}
    document = json.loads((folder / "results.json").read_text())
    assert document["format"] == 1
    assert document["machine"]
    for point in document["points"]:
        assert point["scheduled"] == point["completed"] + point["lost"] + point["unsent"]
        assert point["scheduled"] == sum(counts["scheduled"] for counts in point["classes"].values())
    return document


@pytest.mark.parametrize(("app", "classes"), [("array", {"read"}), ("rocksdb", {"get", "scan"})])
@pytest.mark.parametrize("host", ["linux", "unikernel"])
def test_a_small_sweep(tmp_path, host, app, classes):
    run = farseal(
        f"sweep --app {app} --host {host} --size 20M --fetch busy,yield --crypto rnic --link-delay 3.3us"
        " --rates 400,0.8k --duration 250ms --seed 7",
        tmp_path,
    )
    assert run.returncode == 0, run.stderr
    assert all(line.startswith("farseal: ") for line in run.stderr.splitlines())
    assert "loading" not in run.stderr  # progress is for terminals
    assert "P99.9" in run.stdout
    document = read_results(tmp_path / "farseal-results")
    assert document["complete"]
    points = document["points"]
    assert [(point["fetch"], point["offered_rps"]) for point in points] == [
        (fetch, rate) for fetch in ("busy", "yield") for rate in (400, 800)
    ]
    assert [point["scheduled"] for point in points[:2]] == [point["scheduled"] for point in points[2:]]
    expected = {"app": app, "host": host, "crypto": "rnic", "link_delay_us": 3.3, "seed": 7, "wrong": 0}
    expected |= {"cipher": "xts-crc64", "prefetch": "auto", "eviction": "refault"}
    expected |= {"workers": 1, "shed": 0, "target": None}
    for point in points:
        assert {name: point[name] for name in expected} == expected
        assert set(point["classes"]) == classes
        assert point["data_bytes"] >= 20 * MIB == 5 * point["local_bytes"]
        assert point["fetches"] > point["completed"] / 2 > 0
        assert (point["accelerator"] == "native") == (point["guest_ram_bytes"] is None) == (host == "linux")


def test_without_rates_the_sweep_ends_past_the_peak(tmp_path):
    run = farseal("sweep --app array --host linux --size 20M --duration 100ms", tmp_path)
    assert run.returncode == 0, run.stderr
    points = read_results(tmp_path / "farseal-results")["points"]
    assert (
        points[0]["offered_rps"]
        < points[0]["peak_rps"] / 2
        < points[0]["peak_rps"]
        < points[-1]["offered_rps"]
    )


def test_interleaved_nodes_take_turns_at_the_same_requests(tmp_path, capsys):
    pagings = [Paging(MIB, fetch, link_delay_ns=25_000) for fetch in ("busy", "yield")]
    sweep = array_sweep(5 * MIB, pagings, 2000, tmp_path, interleaved=True)
    sweeping.run_sweep(sweep)
    busy, yielding = read_results(tmp_path)["points"]
    assert (busy["fetch"], yielding["fetch"]) == ("busy", "yield")
    assert 100 < busy["scheduled"] == yielding["scheduled"] < 300
    assert (busy["turns"], busy["duration_s"]) == (5, 0.1)
    assert re.findall(r"Tag=point-(\d+)", (tmp_path / "latency.hlog").read_text()) == ["0", "1"] * 5
    assert f"{yielding['peak_rps'] / busy['peak_rps']:.2f} times busy-waiting's" in capsys.readouterr().out


def test_a_point_does_not_start_behind_the_last_ones_backlog(tmp_path):
    # The link allows 3,000 requests a second, so the first point leaves more than the second could wait for.
    run = farseal(
        "sweep --app array --host linux --size 5M --fetch busy --link-delay 400us"
        " --shed-after 0 --rates 200k,200 --duration 100ms",
        tmp_path,
    )
    assert run.returncode == 0, run.stderr
    overloaded, light = read_results(tmp_path / "farseal-results")["points"]
    assert min(overloaded["lost"], overloaded["unsent"]) > 0
    assert overloaded["p50_us"] is None
    assert light["completed"] == light["scheduled"] > 0
    assert light["wrong"] == light["stray_replies"] == 0


def test_the_peak_and_the_next_point_survive_shed_requests():
    paging = Paging(MIB, fetch="busy", link_delay_ns=400_000)
    with application_node("array", "linux", 5 * MIB, 1, paging) as node:
        node.wait_until_serving()
        generator = LoadGenerator(native.library(), node, ArrayWorkload(5 * MIB, 1), seed=1)
        overloaded = generator.measure(20_000, 4 * 10**8)
        assert overloaded["shed"] > 0
        assert overloaded["lost"] > 0
        assert generator.peak(10**8) > 0
        assert generator.measure(200, 10**8)["lost"] == 0


def test_a_point_longer_than_the_ring_has_the_same_requests(monkeypatch):
    with application_node("array", "linux", 5 * MIB, 1, Paging(8 * MIB)) as node:
        node.wait_until_serving()

        def measure():
            return LoadGenerator(native.library(), node, ArrayWorkload(5 * MIB, 1), seed=1).measure(
                3000, 10**9
            )

        whole = measure()
        monkeypatch.setattr("farseal_loadgen.generator._RING_BYTES", 100_000)
        streamed = measure()
    assert streamed["scheduled"] == whole["scheduled"]
    assert streamed["completed"] > 2000  # the ring holds about 1,100
    assert streamed["wrong"] == streamed["stray_replies"] == 0


def test_an_interrupted_sweep_keeps_its_finished_points(tmp_path):
    rates = ",".join(["500"] * 500)
    words = f"sweep --app array --host linux --size 20M --duration 200ms --rates {rates} --out {tmp_path}"
    with subprocess.Popen([COMMAND, *words.split()], stderr=subprocess.PIPE, text=True) as sweep:
        while not (tmp_path / "results.csv").exists() and sweep.poll() is None:
            time.sleep(0.05)
        sweep.send_signal(signal.SIGINT)
        assert "Traceback" not in sweep.communicate()[1]
    assert sweep.returncode != 0
    document = read_results(tmp_path)
    assert not document["complete"]
    assert 1 <= len(document["points"]) < 500


def test_wrong_replies_fail_the_sweep_after_it_is_written(tmp_path, monkeypatch):
    monkeypatch.setitem(WORKLOADS, "array", lambda size, seed: ArrayWorkload(size, seed + 1))
    sweep = array_sweep(20 * MIB, [Paging(4 * MIB)], 1000, tmp_path)
    with pytest.raises(FarsealError, match="wrong content"):
        sweeping.run_sweep(sweep)
    [point] = read_results(tmp_path)["points"]
    assert point["wrong"] == point["completed"] > 0


def test_a_node_that_fails_keeps_the_earlier_nodes_points(tmp_path):
    pagings = [Paging(4 * MIB), Paging(4 * MIB, memnode_bytes=2 * MIB)]
    with pytest.raises(FarsealError):
        sweeping.run_sweep(array_sweep(20 * MIB, pagings, 1000, tmp_path))
    document = read_results(tmp_path)
    assert (document["complete"], len(document["points"])) == (False, 1)


@pytest.mark.parametrize(
    "option",
    [
        "--app mysql",
        "--host mars",
        "--size 4k",
        "--size lots",
        "--rates 0",
        "--rates 1k,,2k",
        "--rates nan",
        "--rates -5",
        "--rates 900m",
        "--duration 1us",
        "--seed -1",
        "--keys pareto",
        "--keys zipf:0",
        "--keys zipf:nan",
        "--keys zipf --app echo --target udp://127.0.0.1:1 --out .",
        "--app echo",
        "--pcap file",
        "--target http://127.0.0.1:1",
        "--target udp://127.0.0.1",
        "--target udp://127.0.0.1:0",
        "--target udp://[::1:7",
        "--local 4M --target udp://127.0.0.1:1",
        "--fetch busy,lazy",
        "--crypto rot13",
    ],
)
def test_a_bad_option_is_a_usage_error(tmp_path, monkeypatch, option):
    monkeypatch.chdir(tmp_path)
    assert option.split()[0] in usage_error("sweep", "--app", "array", *option.split())
    assert not list(tmp_path.iterdir())


def test_an_unusable_folder_is_refused_before_anything_starts(tmp_path):
    (tmp_path / "file").touch()
    run = farseal("demo --out file/out", tmp_path)
    assert run.returncode == 1
    assert run.stderr.startswith("farseal: cannot write results in file/out")


@pytest.mark.long
@pytest.mark.longest
def test_the_demo(tmp_path):
    run = farseal("demo", tmp_path)
    assert run.returncode == 0, run.stderr
    points = read_results(tmp_path / "farseal-demo")["points"]
    busy, yielding = points[::2], points[1::2]
    assert [point["fetch"] for point in points] == ["busy", "yield"] * len(busy)
    assert [point["offered_rps"] for point in busy] == [point["offered_rps"] for point in yielding]
    for curve in (busy, yielding):
        assert curve[-1]["offered_rps"] > curve[-1]["peak_rps"]
    assert "times busy-waiting's" in run.stdout
    for text in (run.stdout, (tmp_path / "farseal-demo/latency.svg").read_text()):
        assert "25 µs of added link delay (an input)" in text
    for point in points:
        assert (point["app"], point["host"], point["crypto"]) == ("rocksdb", "unikernel", "rnic")
        assert point["data_bytes"] >= max(256 * MIB, 5 * point["local_bytes"])
        assert point["data_bytes"] > point["guest_ram_bytes"]
        assert point["fetches"] >= 0.7 * point["completed"] > 0
        assert point["wrong"] == 0
