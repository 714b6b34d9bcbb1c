"""`farseal figures`, mostly on made-up measurements."""

import contextlib
import dataclasses
import json
import math
import os
import random

import pytest
from matplotlib.figure import Figure

from farseal import machine
from farseal.benchmarks import rocksdb
from farseal.errors import FarsealError
from farseal.figures import measuring, plot_load, plots, series, servers
from farseal.figures.bound import choose_bound
from farseal.figures.claims import judge_claims
from farseal.figures.measure_load import achievable, choose_rates
from farseal.figures.profiles import FIGURES, PROFILES, Experiment, Settings
from farseal.figures.run import run_figures
from farseal.figures.spread import Spread
from farseal.figures.store import open_store
from farseal.figures.verdict import Verdict, judge
from farseal.units import GIB, MIB
from helpers import run_farseal

pytestmark = pytest.mark.alone

SETTINGS = Settings(PROFILES["quick"], 3300)

# Peaks in requests a second, and latencies in ns.
LIKE_THE_PAPER = {
    "peaks": {"busy.aesni": 350e3, "busy.vaes": 450e3, "busy.rnic": 400e3, "yield.aesni": 550e3}
    | {"yield.vaes": 650e3, "yield.gcrypt": 600e3, "yield.rnic": 900e3, "local": 2500e3},
    "faiss": {"yield.vaes": 1000, "yield.rnic": 1020},
    "means": {"none": 3300, "aesni": 3900, "vaes": 3800, "gcrypt": 3850, "rnic": 4100},
    "cost_without": 1.3,
}
UNLIKE_THE_PAPER = {
    "peaks": {"busy.aesni": 350e3, "busy.vaes": 400e3, "busy.rnic": 600e3, "yield.aesni": 550e3}
    | {"yield.vaes": 650e3, "yield.gcrypt": 600e3, "yield.rnic": 450e3, "local": 2500e3},
    "faiss": {"yield.vaes": 1000, "yield.rnic": 700},
    "means": {"none": 3300, "aesni": 7000, "vaes": 6500, "gcrypt": 6800, "rnic": 6000},
    "cost_without": 0.8,
}


class Queue:
    """A server whose latency grows as its load nears its peak, and which loses requests beyond it."""

    wrong_replies = 0

    def __init__(self, peak_rps, jitter=lambda: 1):
        self._peak_rps, self._jitter = peak_rps, jitter

    def peak(self, _duration_ns):
        return self._peak_rps * self._jitter()

    def measure(self, rate_rps, duration_ns):
        slack = 1 - rate_rps / self._peak_rps
        count = round(rate_rps * duration_ns / 1e9)
        point = {"offered_rps": rate_rps, "achieved_rps": rate_rps, "timestamps": "software", "classes": {}}
        point |= {"scheduled": count, "completed": count, "lost": 0, "unsent": 0, "fetches": count}
        tail = 2 * self._jitter() / slack**2 if slack > 0 else None
        return point | {"p50_us": self._jitter() / max(slack, 0.01), "p999_us": tail}


class World:
    """Stands in for every program that would be measured."""

    def __init__(self, monkeypatch, facts):
        self.path_calls = 0
        self.fail_at_call = None
        self.failure = KeyboardInterrupt()
        self._facts = facts
        self._random = random.Random(1)
        monkeypatch.setattr(measuring, "path_repeat", self._path)
        monkeypatch.setattr(servers.Servers, "_start", lambda _, server: self._server(server))
        monkeypatch.setattr(servers, "HAND_OVER_SECONDS", 0)
        monkeypatch.setattr(servers, "has_engine", lambda _: True)

    def _jitter(self):
        return self._random.uniform(0.995, 1.005)

    def _server(self, server):
        if server.program == "faiss":
            return Queue(self._facts["faiss"].get(server.curve, 800), self._jitter)
        return Queue(self._facts["peaks"][server.curve], self._jitter)

    def _path(self, mode, _settings):
        self.path_calls += 1
        if self.path_calls == self.fail_at_call:
            raise self.failure
        if mode == "latency":
            return {
                operation: {name: self._latency(name, mean) for name, mean in self._facts["means"].items()}
                for operation in ("read", "write")
            }
        cases = {}
        for variant in ("all", "no_batching", "no_unsignaled", "no_pool", "none_of_them"):
            cost = self._jitter() * (1 if variant == "all" else self._facts["cost_without"])
            cases |= {f"idle.{variant}": {"value": 4000 * cost}, f"yield.{variant}": {"value": 1e6 / cost}}
        return {"cases": cases}

    def _latency(self, engine, mean_ns):
        mean_ns *= self._jitter()
        crypto_ns = 0 if engine in ("none", "rnic") else 500
        tails = {"p50_ns": mean_ns, "p99_ns": 1.3 * mean_ns, "p999_ns": 3 * mean_ns, "samples": 20_000}
        return {"mean_ns": mean_ns, "crypto_ns": crypto_ns, "transfer_ns": mean_ns - crypto_ns, **tails}


@pytest.fixture
def world(monkeypatch):
    return World(monkeypatch, LIKE_THE_PAPER)


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr(plots, "render_figures", lambda *_: {})


def run(folder, *figures, settings=SETTINGS):
    run_figures(figures or list(FIGURES), settings, folder, "farseal figures")


def saved_panels(folder, settings=SETTINGS):
    with open_store(folder, settings, "") as store:
        return store.finished_panels()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("facts", "expected"), [(LIKE_THE_PAPER, Verdict.HELD), (UNLIKE_THE_PAPER, Verdict.NOT_HELD)]
)
def test_every_verdict_follows_the_data(tmp_path, monkeypatch, no_plots, capsys, facts, expected):
    World(monkeypatch, facts)
    dense = {name: dataclasses.replace(e, rate_step=1.02) for name, e in SETTINGS.profile.experiments.items()}
    settings = Settings(dataclasses.replace(SETTINGS.profile, experiments=dense), 3300)
    run(tmp_path, settings=settings)
    judged = judge_claims(saved_panels(tmp_path, settings))
    assert {claim.statement: found.ours for claim, found in judged if found.verdict is not expected} == {}
    assert (tmp_path / "README.md").read_text().count(f"| **{expected.value}** |") == len(judged)
    assert f"{len(judged)} {expected.value}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("values", "limits", "expected"),
    [
        ((1.1, 1.2, 1.3), {"above": 1}, Verdict.HELD),
        ((0.7, 0.8, 0.9), {"above": 1}, Verdict.NOT_HELD),
        ((0.9, 1.2, 1.3), {"above": 1}, Verdict.UNCLEAR),
        ((1, 1, 1), {"above": 1}, Verdict.UNCLEAR),
        ((5, 6), {"above": 1}, Verdict.UNCLEAR),
        ((2, 3, math.inf), {"above": 1}, Verdict.HELD),
        ((0.5, *[2] * 7), {"above": 1}, Verdict.UNCLEAR),
        ((0.5, *[2] * 8), {"above": 1}, Verdict.HELD),
        ((0.95, 1, 1.05), {"above": 0.9, "below": 1.1}, Verdict.HELD),
        ((1.2, 1.3, 1.4), {"above": 0.9, "below": 1.1}, Verdict.NOT_HELD),
        ((0.5, 1, 1.5), {"above": 0.9, "below": 1.1}, Verdict.UNCLEAR),
    ],
)
def test_a_limit_inside_the_spread_is_unclear(values, limits, expected):
    assert judge(Spread(values), **limits) is expected


def test_ratios_are_taken_within_a_repeat():
    assert (Spread((110, 55, 220)) / Spread((100, 50, 200))).values == pytest.approx((1.1, 1.1, 1.1))
    assert (Spread.of((None, None, 0)) / Spread.of((None, 5, 0))).values == (1, math.inf, 1)


def control(*tails_us, load=0.1):
    points = [{"offered_rps": load * 1000, "p999_us": tail} for tail in tails_us]
    return {"array": {"repeats": [{"local": {"peak_rps": 1000, "points": points}}]}}


@pytest.mark.parametrize(
    ("panels", "bound_us", "words"),
    [
        (control(20, 30, 100, 3000), 100, "the paper's 100"),
        (control(20, 30, 101, 3000), 200, "noise exceeds"),
        (control(900, 1500, 2100, 9000), 5000, "2,100 µs"),
        (control(5000, 5000, load=0.9), 100, "no all-local control"),
        ({}, 100, "no all-local control"),
    ],
)
def test_the_bound_is_the_papers_unless_the_control_fails_it(panels, bound_us, words):
    bound = choose_bound(panels)
    assert bound.us == bound_us
    assert words in bound.explain()


def test_achievable_throughput_is_the_highest_load_under_the_bound():
    experiment = SETTINGS.profile.experiments["array"]
    found = achievable(Queue(1000), experiment, bound_us=100)
    *failed, passed = found["tried"]
    assert min(tail or math.inf for _, tail in failed) >= 100 > passed[1]
    assert found["achievable_rps"] == passed[0] < min(rate for rate, _ in failed)
    assert achievable(Queue(1000), experiment, bound_us=1)["achievable_rps"] is None


def test_a_peak_of_zero_and_a_missing_engine_are_still_judged(tmp_path, world, no_plots):
    run(tmp_path, "fig4", "fig6")
    panels = saved_panels(tmp_path)
    for repeat in panels["faiss"]["repeats"]:
        repeat["yield.rnic"]["peak_rps"] = 0
    for repeat in panels["latency"]["repeats"]:
        repeat["read"] = {engine: repeat["read"][engine] for engine in ("none", "rnic")}
    reasons = {claim.paper: found.why for claim, found in judge_claims(panels)}
    assert "Adios-RNIC ∞ µs" in reasons["Minimal difference"]
    assert reasons["About 1 µs"] == "The data lacks a CPU engine."


def test_a_bound_that_nothing_meets_decides_nothing(tmp_path, world, no_plots):
    run(tmp_path, "fig5")
    panels = saved_panels(tmp_path)
    for curve in series.curves(panels["array-achievable"]):
        for by_share in series.repeats_at(panels["array-achievable"], curve):
            for found in by_share:
                found["achievable_rps"] = None
    findings = [found for claim, found in judge_claims(panels) if "array-achievable" in claim.needs]
    assert {(f.verdict, f.ours) for f in findings} == {(Verdict.UNCLEAR, "Neither kept P99.9 under 100 µs")}


@pytest.mark.parametrize(
    ("repeats", "low", "high"), [(1, 1, 1), (8, 1, 8), (9, 2, 8), (21, 6, 16), (31, 10, 22)]
)
def test_the_spread_is_the_sign_tests_interval(repeats, low, high):
    spread = Spread.of(range(repeats, 0, -1))
    assert (spread.low, spread.high) == (low, high)


def test_shared_loads_come_near_every_peak():
    peaks = (150e3, 200e3, 450e3, 700e3)
    rates = choose_rates(peaks, step=1.1)
    assert all(any(0.85 * peak <= rate <= 1.05 * peak for rate in rates) for peak in peaks)
    assert rates[0] <= peaks[0] / 4


def marks_of(percentile, samples, values):
    points = [{"offered_rps": 1, "samples": samples, percentile: value} for value in values]
    panel = {"repeats": [{"yield.rnic": {"points": [point]}} for point in points]}
    axes = Figure().subplots()
    axes.set_ylim(0, 100)
    marks = plot_load.draw_curves(axes, {"yield.rnic": series.latencies(panel, "yield.rnic", percentile)})
    marker = axes.lines[-1]
    return marks, marker.get_markerfacecolor() == "white", marker.get_ydata()[0]


def test_marks():
    assert marks_of("p999_us", 4000, (5, 6, 70)) == (set(), False, 6)
    assert marks_of("p999_us", 3000, (5, 6, 70)) == ({plot_load.FEW_SAMPLES}, True, 6)
    assert marks_of("p999_us", 999, [6] * 20) == ({plot_load.FEW_SAMPLES}, True, 6)
    assert marks_of("p50_us", 999, (5, 6, None)) == (set(), False, 6)
    assert marks_of("p999_us", 4000, (5, None, None)) == ({plot_load.NULL}, False, 100)


def test_an_interrupted_run_resumes(tmp_path, world, no_plots):
    world.fail_at_call = 3
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, "fig4")
    before = json.loads((tmp_path / "data/latency.json").read_text())
    assert (len(before["repeats"]), before["finished"]) == (2, False)
    run(tmp_path, "fig4")
    assert world.path_calls == 4
    assert saved_panels(tmp_path)["latency"]["repeats"][:2] == before["repeats"]


def test_a_failed_panel_does_not_cost_the_others(tmp_path, world, no_plots):
    world.fail_at_call, world.failure = 1, FarsealError("broken")
    with pytest.raises(FarsealError, match="latency did not finish"):
        run(tmp_path, "fig4", "ablation")
    assert list(saved_panels(tmp_path)) == ["ablation"]
    assert "| **not measured** | It needs the `latency` panel." in (tmp_path / "README.md").read_text()


def test_wrong_replies_are_never_saved(tmp_path, world, monkeypatch):
    monkeypatch.setattr(Queue, "wrong_replies", 1)
    with pytest.raises(FarsealError, match="rocksdb, faiss did not finish"):
        run(tmp_path, "fig6")
    assert contents(tmp_path) == {}


def test_a_finished_folder_is_redrawn_anywhere_without_measuring(tmp_path, world, monkeypatch):
    run(tmp_path, "ablation")
    before = contents(tmp_path)
    for name in ("README.md", "ablation.png", "ablation.pdf"):
        (tmp_path / name).unlink()
    monkeypatch.setattr(measuring, "measure_panel", lambda *_: pytest.fail("measured again"))
    elsewhere = machine.describe() | {"cpu": "another"}
    monkeypatch.setattr(machine, "describe", lambda: elsewhere)
    run(tmp_path, "ablation")
    assert contents(tmp_path) == before


@pytest.mark.long
def test_each_figure_is_drawn_and_shown(tmp_path, world):
    run(tmp_path)
    page = (tmp_path / "README.md").read_text()
    for name in FIGURES:
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert f"]({name}.png)" in page
    assert "software RNIC, 3.3 µs of added link delay" in page


def test_measurements_are_never_mixed(tmp_path, world, no_plots, monkeypatch):
    run(tmp_path, "fig4")
    before = contents(tmp_path)
    with pytest.raises(FarsealError, match=r"other settings \(link_delay_ns\)"):
        run(tmp_path, "ablation", settings=dataclasses.replace(SETTINGS, link_delay_ns=0))
    with pytest.raises(FarsealError, match=r"other settings \(profile\)"):
        run(tmp_path, "fig4", settings=Settings(PROFILES["standard"], 3300))
    with open_store(tmp_path, SETTINGS, ""), pytest.raises(FarsealError, match="is writing to"):
        run(tmp_path, "ablation")
    elsewhere = machine.describe() | {"cpu": "another"}
    monkeypatch.setattr(machine, "describe", lambda: elsewhere)
    with pytest.raises(FarsealError, match="another machine"):
        run(tmp_path, "ablation")
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("README.md", "mine", "would be overwritten"),
        ("data/run.json", '{"format": 2}', "not in format 1"),
        ("data/run.json", '{"form', "damaged"),
        ("data/run.json", '{"format": 1}', "damaged"),
        ("data/run.json", '{"format": 1, "command": "", "settings": [], "machine": {}}', "its 'settings'"),
        ("data/run.json", '{"format": 1, "unread": 1e999}', "not a finite number"),
        pytest.param("data/run.json", "[" * 100_000, "damaged", id="deep"),
    ],
)
def test_files_that_are_not_ours_are_left_alone(tmp_path, world, name, text, words):
    (tmp_path / "data").mkdir()
    (tmp_path / name).write_text(text)
    with pytest.raises(FarsealError, match=words):
        run(tmp_path, "fig4")
    assert contents(tmp_path) == {tmp_path / name: text.encode()}


@pytest.mark.parametrize(
    ("name", "damage", "words"),
    [
        ("array", lambda panel: panel["repeats"].clear(), "its 'repeats'"),
        ("array", lambda panel: panel["repeats"][1].pop("local"), "not measure the same"),
        ("array", lambda panel: panel["repeats"][1]["local"]["points"].pop(), "not measure the same"),
        ("array", lambda panel: panel["repeats"][0].update(lazy={}), "unknown curve 'lazy'"),
        ("array", lambda panel: panel["repeats"][2]["local"].update(peak_rps="9"), "its 'peak_rps'"),
        ("array-achievable", lambda panel: panel.pop("bound_us"), "no 'bound_us'"),
    ],
)
def test_a_damaged_panel_is_named(tmp_path, world, no_plots, name, damage, words):
    run(tmp_path, "fig5")
    path = tmp_path / f"data/{name}.json"
    damage(panel := json.loads(path.read_text()))
    path.write_text(json.dumps(panel))
    with pytest.raises(FarsealError, match=f"{name}.json is damaged: .*{words}"):
        run(tmp_path, "fig5")


def test_a_figure_whose_latencies_were_deleted_is_not_drawn(tmp_path, world, monkeypatch):
    with monkeypatch.context() as quick:
        quick.setattr(plots, "render_figures", lambda *_: {})
        run(tmp_path, "fig5")
    panels = {name: panel for name, panel in saved_panels(tmp_path).items() if name.endswith("-achievable")}
    assert len(panels) == 2
    assert plots.render_figures({}, panels) == {}


def test_a_folder_whose_name_is_not_utf_8_gets_its_page(tmp_path, world, no_plots):
    name = os.fsdecode(b"caf\xe9")
    run_figures(["fig4"], SETTINGS, tmp_path / name, f"farseal figures --out {name}")
    assert "--out caf? fig4" in (tmp_path / name / "README.md").read_text()


def test_the_papers_sizes_are_refused_before_anything_runs(tmp_path, world, monkeypatch):
    monkeypatch.setattr(machine, "ram_bytes", lambda: 32 * GIB)
    with pytest.raises(FarsealError, match="40 GiB of data needs about"):
        run(tmp_path / "out", settings=Settings(PROFILES["paper"], 0))
    assert world.path_calls == 0
    assert not (tmp_path / "out").exists()


def test_servers_that_do_not_fit_together_take_turns(world, monkeypatch):
    monkeypatch.setattr(machine, "ram_bytes", lambda: 200 * GIB)
    wanted = servers.servers_for("rocksdb", Settings(PROFILES["paper"], 0))
    with contextlib.closing(servers.Servers(0, 1)) as pool:
        groups = list(pool.groups(wanted))
        with pytest.raises(KeyError):
            pool.turn(wanted["busy.aesni"])
    assert [curve for group in groups for curve in group] == list(wanted)
    assert [len(group) for group in groups] == [3, 3, 1]


def test_targets_take_the_place_of_embedded_servers(tmp_path, world, no_plots, monkeypatch):
    monkeypatch.setattr(machine, "ram_bytes", lambda: GIB)
    targets = {"array": {"yield.rnic": "udp://first", "yield.vaes": "udp://second"}}
    settings = Settings(PROFILES["paper"], 0, targets=targets)
    run(tmp_path, "fig5", "fig6", settings=settings)
    panels = saved_panels(tmp_path, settings)
    assert {name: series.curves(panel) for name, panel in panels.items()} == {
        name: ["yield.rnic", "yield.vaes"] for name in ("array", "array-achievable")
    }


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["fig7"], "fig7"),
        (["--target", "udp://127.0.0.1:9"], "say what"),
        (["fig4", "--target", "udp://127.0.0.1:9"], "no server"),
        (["fig5", "--target", "rocksdb=udp://127.0.0.1:9"], "not one of array"),
        (["fig6", "--target", "rocksdb.lazy.rnic=udp://127.0.0.1:9"], "lazy.rnic"),
        (["--link-delay", "9s"], "timeout"),
    ],
)
def test_usage_errors(tmp_path, arguments, words):
    result = run_farseal("figures", *arguments, "--out", tmp_path / "out")
    assert result.returncode == 2
    assert words in result.stderr.decode()
    assert not (tmp_path / "out").exists()


def test_the_rocksdb_benchmark_cancels_drift():
    rates = rocksdb.without_drift({"plain": [100, 50, 200], "auto": [90, 45, 180]})
    assert rates == pytest.approx({"plain": 100, "auto": 90})


@pytest.mark.long
@pytest.mark.longest
def test_every_figure_from_real_servers(tmp_path):
    tiny = Experiment(4 * MIB, MIB, point_ns=20_000_000, peak_ns=20_000_000, rate_step=4)
    profile = dataclasses.replace(
        PROFILES["quick"],
        experiments=dict.fromkeys(PROFILES["quick"].experiments, tiny),
        local_shares=(0.25,),
        fewest_repeats=1,
        most_repeats=1,
    )
    settings = Settings(profile, 3300)
    run(tmp_path, settings=settings)
    panels = saved_panels(tmp_path, settings)
    assert list(panels) == [panel for names in FIGURES.values() for panel in names]
    verdicts = {found.verdict for _, found in judge_claims(panels)}
    assert Verdict.UNCLEAR in verdicts
    assert not verdicts & {Verdict.HELD, Verdict.NOT_HELD}  # one repeat has no spread
    assert series.quantity(panels["latency"], "read", "none", "mean_ns").median > 3300
    for program in ("array", "explicit", "rocksdb"):
        assert series.typical(panels[program], "yield.rnic", "fetches_per_request") > 0.3
        assert series.typical(panels[program], "local", "fetches_per_request") == 0
    assert all((tmp_path / f"{name}.png").stat().st_size for name in FIGURES)
