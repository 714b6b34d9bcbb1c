"""The claims, the page and the plots of `farseal figures`, on made-up measurements."""

import dataclasses
import math
import os

import pytest
from matplotlib.figure import Figure

from farseal.figures import plot_load, plots, series
from farseal.figures.bound import choose_bound
from farseal.figures.claims import judge_claims
from farseal.figures.profiles import Settings
from farseal.figures.run import run_figures
from farseal.figures.spread import Spread
from farseal.figures.verdict import Verdict, judge
from figure_worlds import (
    LIKE_THE_PAPER,
    MEASURED,
    SETTINGS,
    UNLIKE_THE_PAPER,
    World,
    run,
    saved_panels,
)


@pytest.fixture
def world(monkeypatch):
    return World(monkeypatch, LIKE_THE_PAPER)


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr(plots, "render_figures", lambda *_: {})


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


@pytest.mark.long
def test_each_figure_is_drawn_and_shown(tmp_path, world):
    run(tmp_path)
    page = (tmp_path / "README.md").read_text()
    for name in MEASURED:
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert f"]({name}.png)" in page
    assert "software RNIC, 3.3 µs of added link delay" in page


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
