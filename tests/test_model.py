"""The virtual-time host, against what queueing theory says of it, and `farseal figures --profile model`."""

import dataclasses
import json
import math
import os
import re
from pathlib import Path

import pytest

from farseal.errors import FarsealError
from farseal.figures import series
from farseal.figures.claims import Basis, judge_claims
from farseal.figures.model import costs, limits, node, notes, repeats, systems
from farseal.figures.profiles import FIGURES, MODEL, PROFILES, Settings
from farseal.figures.run import run_figures
from farseal.figures.store import finished_panels
from farseal.figures.verdict import Verdict
from farseal.paging import parse_nic_model
from helpers import bench_report, run_farseal

ROOT = Path(__file__).parents[1]
PAPERS_NIC = {"offload": 1000, "pcie": 900, "megabits": 100_000, "link_delay": 2072}
FIFTH_LOCAL = {"pages": 32768, "local_pages": 6553}
TESTBED = systems.Testbed(parse_nic_model("paper"), 2072, 8)


def peak_rps(**inputs):
    with node.start(FIFTH_LOCAL | inputs) as server:
        return server.peak_rps(1, 40_000)


def md1_wait(load, share):
    """Erlang's formula, solved for the wait that this share of requests stays under, in service times."""

    def share_under(wait):
        terms = ((load * (k - wait), k) for k in range(int(wait) + 1))
        return (1 - load) * sum(x**k / math.factorial(k) * math.exp(-x) for x, k in terms)

    return next(step / 100 for step in range(2000) if share_under(step / 100) >= share)


def test_one_worker_with_all_data_local_is_an_m_d_1_queue():
    with node.start({"pages": 64, "local_pages": 128, "request": 1000}) as server:
        counts = server.load(1, 700_000, 400_000)
    assert node.rate_rps(counts) == pytest.approx(700_000, rel=0.01)
    assert counts["p50_ns"] == pytest.approx(1000 * (1 + md1_wait(0.7, 0.5)), rel=0.03)
    assert counts["p999_ns"] == pytest.approx(1000 * (1 + md1_wait(0.7, 0.999)), rel=0.08)


@pytest.mark.parametrize(
    ("inputs", "ns_per_request"),
    [
        (PAPERS_NIC | {"workers": 8}, 0.8 * 329),  # the line, since four requests in five miss
        (PAPERS_NIC | {"policy": "busy"}, 0.8 * 4300),
        (PAPERS_NIC | {"policy": "busy", "crypto": "vaes", "cipher": 500}, 0.8 * 3800),
        (PAPERS_NIC | {"crypto": "vaes", "cipher": 4000}, 0.8 * 4000),  # yielding hides all but the cipher
        ({"link_delay": 20_000, "unithreads": 4}, 0.8 * 20_000 / 4),
        ({"workers": 64, "request": 64_000, "pages": 64, "local_pages": 128}, 1000),
        ({"workers": 8, "dispatch": 400}, 400),
        ({"workers": 8, "evict": 2000}, 0.8 * 2000),
    ],
)
def test_the_peak_is_that_of_the_bottleneck(inputs, ns_per_request):
    assert peak_rps(**inputs) == pytest.approx(1e9 / ns_per_request, rel=0.03)


@pytest.mark.parametrize(
    ("inputs", "ns"),
    [
        ({"crypto": "none"}, 3300),
        ({"crypto": "rnic"}, 4301),  # a sealed page is 16 bytes longer
        ({"crypto": "aesni", "cipher": 700}, 4001),
    ],
)
def test_an_idle_transfer_takes_the_papers_time(inputs, ns):
    with node.start(FIFTH_LOCAL | PAPERS_NIC | inputs) as server:
        assert [server.transfer_ns(False), server.transfer_ns(True)] == pytest.approx([ns, ns], abs=2)


@pytest.mark.parametrize(("without", "round_trips"), [("batching", 1), ("pooling", 1), ("unsignaled", 0)])
def test_the_real_secure_path_pays_for_each_technique_that_it_lacks(without, round_trips):
    with node.start(FIFTH_LOCAL | PAPERS_NIC | {without: 0}) as server:
        assert server.fetch_ns(1, 1, 2000) == pytest.approx(4301 + 900 * round_trips, abs=15)


@pytest.mark.parametrize("share", [0.1, 0.8])
def test_local_memory_is_full_from_the_first_request(share):
    with node.start(TESTBED.server("array", "yield.rnic", share)) as server:
        assert server.saturate(1, 5000)["fetches"] / 5000 == pytest.approx(1 - share, abs=0.02)


def test_no_request_is_handed_to_a_worker_that_is_evicting():
    inputs = TESTBED.server("array", "yield.rnic")
    with node.start(inputs) as server:
        assert server.load(1, 300_000, 20_000)["p999_ns"] < 64 * inputs["evict"] / 2


def test_rocksdb_fetches_as_many_pages_as_the_real_one():
    measured = json.loads((ROOT / "results/data/rocksdb.json").read_text())
    with node.start(TESTBED.server("rocksdb", "yield.rnic")) as server:
        modelled = server.saturate(1, 30_000)["fetches"] / 30_000
    assert modelled == pytest.approx(series.typical(measured, "yield.rnic", "fetches_per_request"), rel=0.1)


def test_the_real_prefetcher_shortens_a_faiss_query():
    def median_ns(curve):
        with node.start(TESTBED.server("faiss", curve)) as server:
            return server.load(1, 5000, 300)["p50_ns"]

    assert 2 * median_ns("yield.rnic.prefetch") < median_ns("yield.rnic")


@pytest.mark.parametrize("wrong", [{"workers": 65}, {"crypto": "rot13"}, {"colour": 1}])
def test_a_wrong_input_is_an_error(wrong, capfd):
    with pytest.raises(FarsealError, match="status 1"):
        peak_rps(**wrong)
    assert "farseal: the model " in capfd.readouterr().err


def test_the_documented_costs_are_those_in_use():
    rows = re.findall(
        r"^\| `(\S+)` \|.*\| ([\d,]+) \| ([\d,]+) \|$", (ROOT / "docs/model.md").read_text(), re.M
    )
    documented = {name: [int(ns.replace(",", "")) for ns in both] for name, *both in rows}
    assert documented == {name: [ns, round(TESTBED.steps[name])] for name, ns in costs.MEASURED.items()}


def test_the_data_is_the_same_on_another_machine(tmp_path):
    def data(name, **options):
        words = ("figures", "fig4", "ablation", "--profile", "model", "--out", tmp_path / name)
        assert run_farseal(*words, **options).returncode == 0
        return {
            panel: (tmp_path / name / f"data/{panel}.json").read_bytes() for panel in ("latency", "ablation")
        }

    one_core = {min(os.sched_getaffinity(0))}
    older_cpu = os.environ | {"GLIBC_TUNABLES": "glibc.cpu.hwcaps=-FMA,-AVX2,-AVX512F"}
    assert data("one") == data("other", env=older_cpu, preexec_fn=lambda: os.sched_setaffinity(0, one_core))
    assert "| Mean READ latency is lower with VAES than with the RNIC (5.1) | 23% lower | **assumed** " in (
        (tmp_path / "one/README.md").read_text()
    )


def test_a_seed_decides_a_point_under_load():
    def point(seed):
        with node.start(TESTBED.server("rocksdb", "yield.vaes")) as server:
            return server.load(seed, 900_000, 5000)

    assert point(1) == point(1) != point(2)


def test_the_published_model_leaves_nothing_open():
    panels = finished_panels(ROOT / "results/model")
    verdicts = {found.verdict for _, found in judge_claims(panels, Basis(True, is_modelled=True))}
    assert verdicts == {Verdict.HELD, Verdict.NOT_HELD, Verdict.ASSUMED}
    for name in ("array", "explicit", "rocksdb", "faiss"):
        for curve in set(series.curves(panels[name])) - {"local"}:
            points = series.latencies(panels[name], curve, "p999_us")
            assert not any(point.few_samples for point in points)
            assert points[-1].x > series.quantity(panels[name], curve, "peak_rps").median


def test_the_first_resource_to_saturate_is_named():
    def row(curve, count, **busy):
        shares = dict.fromkeys(limits.RESOURCES, 0.5) | busy
        place = {"serial": True, "gigabits": 100, "curve": curve, "workers": count}
        return place | {"peak_rps": 2e6, "busy": shares}

    rows = [row(curve, 4, workers=1) for curve in limits.COMPARED]
    rows += [row("yield.rnic", 8, eviction=0.95, link=0.91), row("yield.rnic", 16, dispatcher=1)]
    (text,) = notes.blocks({"scale": {"repeats": [{"rows": rows}]}})
    assert "(50%, 50%, 50%, 100%) | Eviction, at 8 workers: 2,000k/s (91%, 50%, 95%, 50%) |" in text
    assert "| Farseal, 100 Gbit/s | None, at 4 workers" in text


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("map", '"cipher_ns":[50,', '"cipher_ns":['),
        ("map", '"cpu_rps":[', '"cpu_rps":[0,'),
        ("scale", '"curve":"busy.vaes"', '"curve":"other"'),
        ("sweep", '"rocksdb":', '"rocks":'),
    ],
)
def test_a_damaged_panel_is_refused_by_name(tmp_path, name, old, new):
    (tmp_path / "data").mkdir()
    text = (ROOT / f"results/model/data/{name}.json").read_text()
    (tmp_path / f"data/{name}.json").write_text(text.replace(old, new))
    with pytest.raises(FarsealError, match=f"{name}.json is damaged"):
        finished_panels(tmp_path)


@pytest.mark.long
def test_every_panel_is_made_and_drawn(tmp_path, monkeypatch):
    monkeypatch.setattr(repeats, "_REQUESTS", dict.fromkeys(repeats._REQUESTS, 1000) | {"faiss": 100})
    monkeypatch.setattr(repeats, "_REQUESTS_IN_A_SEARCH", 1000)
    monkeypatch.setattr(limits, "_REQUESTS", 1000)
    monkeypatch.setattr(limits, "_WORKERS", (1, 8))
    profile = dataclasses.replace(PROFILES[MODEL], local_shares=(0.2,), fewest_repeats=1, most_repeats=1)
    settings = Settings(profile, 2072, host=MODEL, workers=8, nic_model="paper")
    run_figures(list(FIGURES), settings, tmp_path, "farseal figures")
    assert set(finished_panels(tmp_path)) == {panel for panels in FIGURES.values() for panel in panels}
    text = (tmp_path / "README.md").read_text()
    assert all(f"]({figure}.png)" in text and (tmp_path / f"{figure}.pdf").exists() for figure in FIGURES)


@pytest.mark.long
@pytest.mark.alone
def test_the_benchmark_gives_every_cost_and_a_prediction():
    cases = bench_report("model")["cases"]
    assert {"trap", "fetch", "evict", "dispatch", "pull", "cipher.gcrypt"} < set(cases)
    assert cases["yield.rnic.modelled"]["value"] >= cases["busy.rnic.modelled"]["value"] > 0
