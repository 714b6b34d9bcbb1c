"""The claims, the page and the plots of `farseal figures`, on made-up measurements."""

import dataclasses
import json
import math
import os
import re
import zlib

import pytest
from matplotlib.figure import Figure

from farseal.figures import page, plot_load, plots, resolution, series, wording
from farseal.figures.bound import choose_bound, explain_bounds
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


def saved_run(folder):
    return json.loads((folder / "data/run.json").read_text())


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
    assert (tmp_path / "README.md").read_text().count(f"| **{expected.value}** ") == len(judged)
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
    ("panels", "bound_us"),
    [
        (control(20, 30, 100, 3000), 100),
        (control(20, 30, 101, 3000), 200),
        (control(900, 1500, 2100, 9000), 5000),
        (control(5000, 5000, load=0.9), 100),
        ({}, 100),
    ],
)
def test_the_bound_is_the_papers_unless_the_control_fails_it(panels, bound_us):
    assert choose_bound(panels).us == bound_us


def test_each_bound_that_is_not_the_papers_is_explained():
    panels = control(20, 30, 150, 3000) | {"explicit-achievable": {"bound_us": 100}}
    assert explain_bounds(panels) == ["The P99.9 bound is the paper's 100 µs."]
    (sentence,) = explain_bounds(panels | {"array-achievable": {"bound_us": 500, "floor_us": 210}})
    assert re.search("paged.* 500 µs .* 150 µs with all data local and 210 µs at half", sentence)


def test_a_peak_of_zero_and_a_missing_engine_are_still_judged(tmp_path, world, no_plots):
    run(tmp_path, "fig4", "fig6")
    panels = saved_panels(tmp_path)
    for repeat in panels["faiss"]["repeats"]:
        repeat["yield.rnic"]["peak_rps"] = 0
    for repeat in panels["latency"]["repeats"]:
        repeat["read"] = {engine: repeat["read"][engine] for engine in ("none", "rnic")}
    findings = {claim.paper: found for claim, found in judge_claims(panels)}
    assert findings["Minimal difference"].verdict is Verdict.NOT_HELD
    assert findings["Negligible"].ours == "the data lacks a CPU engine"


def test_a_tie_holds_no_claim(tmp_path, world, no_plots):
    run(tmp_path, "ablation")
    panels = saved_panels(tmp_path)
    for repeat in panels["ablation"]["repeats"]:
        repeat["cases"]["yield.no_pool"]["value"] = repeat["cases"]["yield.all"]["value"] / 1.002
    assert judge_claims(panels)[-1][1].verdict is Verdict.NOT_HELD


def test_a_tail_from_too_few_samples_decides_nothing(tmp_path, world, no_plots):
    run(tmp_path, "fig6")
    panels = saved_panels(tmp_path)
    assert judge_claims(panels)[0][1].verdict is not Verdict.UNCLEAR
    assert resolution.why_no_tails(panels["rocksdb"]) is None
    for curve in series.curves(panels["rocksdb"]):
        for point in series.all_points(panels["rocksdb"], curve):
            point["samples"] = 900
    assert judge_claims(panels)[0][1].verdict is Verdict.UNCLEAR
    assert "RocksDB GETs* is left out" in page.render_page(saved_run(tmp_path), panels, ["fig6.png"], {})
    figure = Figure()
    plot_load.draw_applications(figure, saved_run(tmp_path), panels)
    assert [axes.get_ylabel() for axes in figure.axes if "RocksDB" in axes.get_title()] == [
        "Median latency (µs)"
    ]


def test_a_tail_ratio_is_drawn_at_every_load(tmp_path, world, no_plots):
    run(tmp_path, "fig6")
    panels = saved_panels(tmp_path)
    figure = Figure()
    plot_load.draw_applications(figure, saved_run(tmp_path), panels)
    (axes,) = (axes for axes in figure.axes if "Adios-VAES ÷ Adios-RNIC" in axes.get_title())
    loads, ratios = max((line.get_data() for line in axes.lines), key=lambda data: len(data[0]))
    assert list(loads) == [rate for rate in panels["rocksdb"]["rates_rps"] if rate < 650e3]
    assert list(ratios) == pytest.approx([((1 - x / 900e3) / (1 - x / 650e3)) ** 2 for x in loads], rel=0.02)


def test_what_a_nic_model_decides_is_assumed(tmp_path, world, no_plots):
    run(tmp_path, "fig4", "ablation", settings=dataclasses.replace(SETTINGS, nic_model="paper"))
    text = (tmp_path / "README.md").read_text()
    assumed = re.findall(r"\((\d\.\d)\) \|.*\*\*assumed", text)
    assert assumed == ["5.1"] * 4 + ["5.2", "3.2", "3.3"]
    assert "| Measured on Linux, with a NIC model |" in text
    assert "1 µs offload delay" in text


def test_each_folder_inside_has_a_column(tmp_path, monkeypatch, no_plots):
    World(monkeypatch, UNLIKE_THE_PAPER)
    run(tmp_path / "other run", "ablation")
    World(monkeypatch, LIKE_THE_PAPER)
    run(tmp_path, "ablation")
    text = (tmp_path / "README.md").read_text()
    assert "| Measured on Linux | [Measured on Linux](other%20run/README.md) |" in text
    assert re.search(r"Pooling .* \| \*\*held\*\* 1\.3.* \| \*\*not held\*\* 0\.[78]", text)


def test_an_emulated_run_says_so_everywhere(tmp_path, world, no_plots):
    run(tmp_path, "fig4")
    emulated = saved_run(tmp_path)
    emulated["settings"] |= {"host": "unikernel", "accelerator": "tcg"}
    assert wording.kind(emulated) == "Emulated in the unikernel"
    assert "under QEMU's emulation" in wording.conditions(emulated, of_servers=False)
    text = page.render_page(emulated, saved_panels(tmp_path), [], {})
    assert re.findall(r"\| (\w+ \w+).*\*\*held", text) == ["Offload adds"]  # the CPU's cipher is not judged


def test_a_bound_that_nothing_meets_decides_nothing(tmp_path, world, no_plots):
    run(tmp_path, "fig5")
    panels = saved_panels(tmp_path)
    for curve in series.curves(panels["array-achievable"]):
        for by_share in series.repeats_at(panels["array-achievable"], curve):
            for found in by_share:
                found["achievable_rps"] = None
    findings = [found for claim, found in judge_claims(panels) if "array-achievable" in claim.needs]
    assert {(f.verdict, f.ours) for f in findings} == {(Verdict.UNCLEAR, "Neither kept P99.9 under 100 µs")}
    assert "no load met the bound" in resolution.why_no_achievable(panels["array-achievable"])
    figure = Figure()
    plot_load.draw_array(figure, saved_run(tmp_path), panels)
    assert [axes.get_title()[:20] for axes in figure.axes[4:]] == ["(e) Array, trap-free"]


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


def text_of_pdf(path):
    """Matplotlib writes the characters of a TrueType font as two bytes each, with kerning between some."""
    streams = re.findall(rb"stream\n(x.*?)\nendstream", path.read_bytes(), re.DOTALL)
    runs = re.findall(rb"\[ (.*?) \]\s+TJ", b"".join(map(zlib.decompress, streams)), re.DOTALL)
    return re.sub(rb"\)\s+\S+\s+\(|\0", b"", b"\n".join(runs)).decode(errors="replace")


@pytest.mark.long
def test_each_figure_is_drawn_and_shown(tmp_path, world):
    run(tmp_path)
    text = (tmp_path / "README.md").read_text()
    for name in MEASURED:
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert f"]({name}.png)" in text
        shown = text_of_pdf(tmp_path / f"{name}.pdf")
        assert "Measured on Linux" in shown
        assert "link delay" not in shown
    assert "software RNIC, 3.3 µs of added link delay" in text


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
