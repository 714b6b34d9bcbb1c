"""`farseal figures`, mostly on made-up measurements."""

import collections
import contextlib
import dataclasses
import json
import math

import pytest

from farseal import machine
from farseal.benchmarks import rocksdb
from farseal.errors import FarsealError
from farseal.figures import measuring, plots, series, servers
from farseal.figures.claims import judge_claims
from farseal.figures.measure_load import achievable, choose_rates
from farseal.figures.profiles import ENGINES, FIGURES, PROFILES, Experiment, Settings
from farseal.figures.site import Site
from farseal.figures.store import open_store
from farseal.figures.turns import Servers
from farseal.figures.verdict import Verdict
from farseal.units import GIB, MIB
from figure_worlds import (
    LIKE_THE_PAPER,
    MEASURED,
    SETTINGS,
    Queue,
    World,
    contents,
    run,
    saved_panels,
)
from helpers import run_farseal

pytestmark = pytest.mark.alone


@pytest.fixture
def world(monkeypatch):
    return World(monkeypatch, LIKE_THE_PAPER)


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr(plots, "render_figures", lambda *_: {})


def test_achievable_throughput_is_the_highest_load_under_the_bound():
    experiment = SETTINGS.profile.experiments["array"]
    found = achievable(Queue(1000), experiment, bound_us=100)
    *failed, passed = found["tried"]
    assert min(tail or math.inf for _, tail in failed) >= 100 > passed[1]
    assert found["achievable_rps"] == passed[0] < min(rate for rate, _ in failed)
    assert achievable(Queue(1000), experiment, bound_us=1)["achievable_rps"] is None


def test_a_peak_that_a_stall_lowered_does_not_cap_achievable_throughput(monkeypatch):
    load = Queue(1000)
    monkeypatch.setattr(load, "peak", lambda _: 600)
    # Its P99.9 reaches 100 µs at 859 requests a second.
    assert achievable(load, SETTINGS.profile.experiments["array"], bound_us=100)["achievable_rps"] == 780


def test_the_bound_is_clear_of_the_servers_own_tail_at_light_load(tmp_path, world, no_plots, monkeypatch):
    measure = Queue.measure

    def with_slow_tail(self, rate_rps, duration_ns):
        point = measure(self, rate_rps, duration_ns)
        is_far = self.peak(0) < 2e6
        return point | {"p999_us": point["p999_us"] and point["p999_us"] + 190 * is_far}

    run(tmp_path / "calm", "fig5")
    monkeypatch.setattr(Queue, "measure", with_slow_tail)
    run(tmp_path / "slow", "fig5")
    calm, slow = (saved_panels(tmp_path / name)["array-achievable"] for name in ("calm", "slow"))
    assert (calm["bound_us"], slow["bound_us"]) == (100, 500)
    assert all(point.y.low > 750e3 for point in series.achievable(slow, "yield.rnic"))


@pytest.mark.parametrize("step", [1.03, 1.16, 1.7])
def test_shared_loads_lie_on_both_sides_of_every_peak(step):
    peaks = (150e3, 200e3, 450e3, 700e3)
    rates = choose_rates(peaks, step)
    for peak in peaks:
        assert any(peak / max(step, 1.2) <= rate <= peak for rate in rates)
        assert any(1.08 * peak <= rate <= 1.4 * peak for rate in rates)
    assert rates[0] <= peaks[0] / 3


@pytest.mark.parametrize("speed_at_first", [0.55, 1, 1.8])
def test_every_curve_ends_a_little_past_its_own_median_peak(
    tmp_path, world, no_plots, monkeypatch, speed_at_first
):
    """The machine has another speed while the loads are chosen, and in the first repeats."""
    peak, calls = Queue.peak, collections.Counter()

    def drifting(self, duration_ns):
        calls[self] += 1
        return peak(self, duration_ns) * (speed_at_first if calls[self] <= 6 else 1)

    monkeypatch.setattr(Queue, "peak", drifting)
    settings = Settings(dataclasses.replace(PROFILES["standard"], most_repeats=9), 3300)
    run(tmp_path, "fig6", settings=settings)
    panel = saved_panels(tmp_path, settings)["rocksdb"]
    for curve in set(series.curves(panel)) - {"local"}:
        true_peak = LIKE_THE_PAPER["peaks"][curve]
        assert series.quantity(panel, curve, "peak_rps").median == pytest.approx(true_peak, rel=0.01)
        shares = [point.x / true_peak for point in series.latencies(panel, curve, "p50_us")]
        assert 1.07 < shares[-1] < 1.41
        assert any(0.82 < share < 1.01 for share in shares)


def test_each_point_of_standards_faiss_has_enough_samples(tmp_path, world, no_plots):
    settings = Settings(PROFILES["standard"], 3300)
    run(tmp_path, "fig6", settings=settings)
    panel = saved_panels(tmp_path, settings)["faiss"]
    points = [point for curve in series.curves(panel) for point in series.latencies(panel, curve, "p999_us")]
    assert points
    assert not any(point.few_samples for point in points)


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
    assert "3 held, 0 not held, 0 unclear, 25 not measured" in (tmp_path / "README.md").read_text()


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


def test_the_papers_sizes_are_refused_before_anything_runs(tmp_path, world, monkeypatch):
    monkeypatch.setattr(machine, "ram_bytes", lambda: 32 * GIB)
    with pytest.raises(FarsealError, match="40 GiB of data needs about"):
        run(tmp_path / "out", settings=Settings(PROFILES["paper"], 0))
    assert world.path_calls == 0
    assert not (tmp_path / "out").exists()


def test_servers_that_do_not_fit_together_take_turns(world, monkeypatch):
    monkeypatch.setattr(machine, "ram_bytes", lambda: 200 * GIB)
    wanted = servers.servers_for("rocksdb", Settings(PROFILES["paper"], 0), ENGINES)
    with contextlib.closing(Servers(SETTINGS, Site())) as pool:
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
        (["--workers", "0"], "--workers"),
        (["--host", "model"], "--host"),
        (["map"], "only for --profile model"),
        (["--profile", "model", "--host", "linux"], "--host is not for"),
        (["--profile", "model", "--memnode", "tcp://127.0.0.1:9"], "--memnode is not for"),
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
    assert list(panels) == [panel for name in MEASURED for panel in FIGURES[name]]
    verdicts = {found.verdict for _, found in judge_claims(panels)}
    assert Verdict.UNCLEAR in verdicts
    assert not verdicts & {Verdict.HELD, Verdict.NOT_HELD}  # one repeat has no spread
    assert series.quantity(panels["latency"], "read", "none", "mean_ns").median > 3300
    for program in ("array", "explicit", "rocksdb"):
        assert series.typical(panels[program], "yield.rnic", "fetches_per_request") > 0.3
        assert series.typical(panels[program], "local", "fetches_per_request") == 0
    assert all((tmp_path / f"{name}.png").stat().st_size for name in MEASURED)
