"""farseal plot, and how a plot, a table and results.csv show curves."""

import csv
import json
import math
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from farseal.errors import FarsealError
from farseal_loadgen import results
from farseal_loadgen.captions import captions_for
from farseal_loadgen.curves import MOST_CURVES, Run, curves_of
from farseal_loadgen.errors import LoadError
from farseal_loadgen.plot import draw, render_plot
from farseal_loadgen.stored_results import read_runs
from farseal_loadgen.table import format_table
from helpers import run_farseal
from in_process import run_here, usage_error

# As the first release wrote it, for --fetch busy,yield --crypto auto,rnic. Its `auto` became `rnic`.
FIRST_RELEASE = Path(__file__).parent / "stored/sweep-0.1.0"
STORED = (FIRST_RELEASE / "results.json").read_text()
ON_SWAP = {"host": "linux-swap"} | dict.fromkeys(
    ("fetch", "crypto", "fabric", "rnic", "link_delay_us", "fetches")
)
NATIVE = {"host": "linux", "accelerator": "native"}


def point(**fields):
    return json.loads(STORED)["points"][0] | {"curve": "only", "fell_behind": False} | fields


def captions(*runs):
    return captions_for([curve for run in runs for curve in curves_of(run)])


def legend(*runs):
    texts = draw(runs, ["p50_us"]).legends[0].get_texts()
    return [text.get_text().replace("\n", " ") for text in texts]


def test_the_first_releases_results_plot_as_four_curves(tmp_path):
    result = run_farseal("plot", FIRST_RELEASE, "-o", tmp_path / "old.SVG")
    assert (result.returncode, result.stderr) == (0, b"")
    image = (tmp_path / "old.SVG").read_text()
    assert len(set(re.findall(r"(?:busy-wait \(DiLOS\)|yield \(Adios\)), curve \d", image))) == 4
    for words in (
        "Emulated CPU",
        "software RNIC",
        "3.3 µs of added link delay",
        "too few samples",
        "P99.9 latency",
    ):
        assert words in image


@pytest.mark.parametrize(("name", "magic"), [("a.PnG", b"\x89PNG"), ("a.b.pdf", b"%PDF")])
def test_the_suffix_chooses_the_format(tmp_path, name, magic):
    run_here("plot", str(FIRST_RELEASE / "results.json"), "-o", str(tmp_path / name), "--percentile", "99")
    assert (tmp_path / name).read_bytes().startswith(magic)


def test_percentiles_choose_the_panels(tmp_path):
    run_here("plot", str(FIRST_RELEASE), "-o", str(tmp_path / "a.svg"), "--percentile", "P99.9, p99")
    assert re.findall(r"(\S+) latency", (tmp_path / "a.svg").read_text()) == ["P99.9", "P99"]
    assert "50, 99 or 99.9" in usage_error("plot", "any", "-o", "a.svg", "--percentile", "95")
    assert ".png, .svg or .pdf" in usage_error("plot", "any", "-o", "a.jpg")


@pytest.mark.parametrize(
    ("first", "second", "names"),
    [
        ({}, {"local_bytes": 2 << 20, "seed": 2}, ["1 MiB local", "2 MiB local"]),
        ({}, ON_SWAP, ["unikernel", "linux-swap"]),
        ({"app": "redis", "mix": "ycsb-a"}, {"app": "redis", "mix": "ycsb-c"}, ["ycsb-a", "ycsb-c"]),
        ({"app": "rocksdb"}, {"app": "rocksdb", "mix": "ycsb-c"}, ["the paper's mix", "ycsb-c"]),
        ({"freshness": "local"}, {"freshness": "tree", "seed": 2}, ["local freshness", "tree freshness"]),
        ({"allocation": "rpc"}, {"allocation": "static"}, ["rpc allocation", "static allocation"]),
        ({"shed_after_ms": 200}, {"shed_after_ms": 0}, ["shedding after 200 ms", "no shedding"]),
        ({}, {"seed": 2}, ["seed 1", "seed 2"]),
        ({}, {"local_bytes": (1 << 20) + 1}, ["1,048,576 bytes local", "1,048,577 bytes local"]),
        ({}, {"eviction": "refault", "generator_threads": 1}, ["before", "after"]),
    ],
)
def test_runs_are_named_by_what_differs(first, second, names):
    assert captions(Run([point(**first)], name="before"), Run([point(**second)], name="after")).names == names


def test_folders_are_named_by_as_much_of_their_paths_as_tells_them_apart(tmp_path):
    files = [tmp_path / name for name in ("a/out/results.json", "b/out/results.json", "b/copy.json")]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(STORED)
    assert [run.name for run in read_runs([*files, files[0]])] == ["a/out", "b/out", "b/copy.json"]
    assert [run.name for run in read_runs(files[1:])] == ["out", "copy.json"]


@pytest.mark.parametrize("is_one_run", [True, False])
def test_a_caveat_stays_with_every_curve_that_it_applies_to(is_one_run):
    model = "NIC model with 1 µs offload delay (an input)"
    points = [
        point(curve="a", nic_model=model),
        point(curve="b", **ON_SWAP),
        point(curve="c", wrong=1, **NATIVE),
    ]
    labels = legend(*([Run(points)] if is_one_run else [Run([each]) for each in points]))[:3]
    for words, applies in {
        "emulated CPU": [True, True, False],
        "software RNIC": [True, False, True],
        "3.3 µs of added link delay (an input)": [True, False, True],
        model: [True, False, False],
        "replies were wrong": [False, False, True],
    }.items():
        assert [words in label for label in labels] == applies, words


def test_no_two_curves_look_alike():
    runs = [Run([point()], name=str(place)) for place in range(MOST_CURVES)]
    samples = draw(runs, ["p50_us"]).legends[0].get_lines()[:MOST_CURVES]
    assert len({(line.get_color(), line.get_marker()) for line in samples}) == MOST_CURVES
    with pytest.raises(LoadError, match="57 curves"):
        draw([*runs, Run([point()])], ["p50_us"])


def repeats(*tails_us, scheduled=20_000):
    return [point(repeat=n, p999_us=tail, scheduled=scheduled, lost=n) for n, tail in enumerate(tails_us, 1)]


@pytest.mark.parametrize(
    ("points", "cell"),
    [
        (repeats(90, 10, 20), "20 (10-90)"),
        (repeats(10, None, 20), "20 (10-∞)"),
        (repeats(10, None, None), "- (10-∞)"),
        (repeats(None, None), "-"),
        (repeats(10, 30, scheduled=5000), "20 (10-30)"),
        (repeats(10, 30, scheduled=4999), "20* (10-30)"),
        (repeats(*[10] * 11, scheduled=999), "10* (10-10)"),
        (repeats(10, scheduled=9999), "10*"),
    ],
)
def test_the_table_gives_the_median_and_the_range(points, cell):
    lines = format_table(Run(points)).replace("\N{EN DASH}", "-").splitlines()
    row = dict(zip(*(re.split(r"  +", line) for line in lines[3:5]), strict=True))
    assert row["P99.9 µs"] == cell
    assert row["lost"] == str(sum(each["lost"] for each in points))
    assert "write-backs/req" not in row
    assert ("* Too few samples" in "".join(lines)) == ("*" in cell)


def test_the_plot_gives_the_median_and_the_range():
    overloaded = [each | {"offered_rps": 2000} for each in repeats(50, None, None)]
    [axes] = draw([Run(repeats(90, 10, 20) + overloaded)], ["p999_us"]).axes
    line, unanswered = axes.lines
    top = axes.get_ylim()[1]
    assert list(line.get_ydata()) == pytest.approx([20, math.nan], nan_ok=True)
    assert [bar[:, 1].tolist() for bar in axes.collections[0].get_segments()] == [[10, 90], [50, top]]
    assert unanswered.get_xydata().tolist() == [[2000, top]]


def test_no_curves_cross_hides_anothers():
    [axes] = draw([Run([point(curve=name, p999_us=None) for name in "abc"])], ["p999_us"]).axes
    crosses = [line for line in axes.lines if line.get_marker() == "x"]
    assert len({line.get_color() for line in crosses}) == 3
    low, middle, high = (line.get_window_extent() for line in crosses)
    assert low.y1 < middle.y0 < middle.y1 < high.y0


def test_the_table_has_write_backs_and_names_each_curves_conditions():
    points = [point(curve="ours", write_backs=39), point(curve="theirs", **ON_SWAP | {"fell_behind": True})]
    table = format_table(Run(points))
    assert re.search(
        r"write-backs/req.*\nours: .*software RNIC.*\n.* 0\.82 +0\.20 .*\ntheirs: linux-swap\n", table
    )
    assert "theirs: the generator fell behind at 1,000 requests/s" in table


def test_users_text_stays_text(tmp_path):
    names = ["_hidden", r"$\frac$ --", "<a&\1\udcff", "基准", "实验"]
    runs = [Run([point(app="$x_$")], name=name) for name in names]
    assert legend(*runs)[:5] == [*names[:2], r"<a&\x01\udcff", r"\u57fa\u51c6", r"\u5b9e\u9a8c"]
    ElementTree.fromstring(render_plot(runs, "svg"))

    counts = point()["classes"]["read"]
    risky = point(app="=cmd()", workload=" @a\r\n\udcff.py", classes={"+x": counts, "wire": counts})
    results.write_data(tmp_path, {}, [risky], complete=True)
    [row] = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    assert (row["app"], row["workload"]) == ("'=cmd()", r"' @a\r\n\udcff.py")
    assert (row["'+x_lost"], row["class_wire_p50_us"], row["wire_p50_us"]) == ("0", "4657.151", "2940.927")
    assert read_runs([tmp_path / "results.json"])[0].points == [risky]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_reads_the_same(tmp_path, encoding):
    (tmp_path / "saved.json").write_text(STORED, encoding, newline="\r\n")
    assert read_runs([tmp_path / "saved.json"])[0].points == json.loads(STORED)["points"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n", "it is empty"),
        (STORED[:999], "cut short: .* line"),
        ("app,host\narray,linux\n", "it is not JSON"),
        ("[" * 100_000, "nested too deeply"),
        ('{"a": "\udcff"}', "not UTF-8"),
        ("[1]", "not the results of a sweep"),
        ('{"format": 1, "repeats": []}', "not the results of a sweep"),
        ('{"format": 1, "points": []}', "no points"),
        ('{"format": 1, "points": [3]}', r"points\[0\] is not an object"),
        (STORED.replace('"format": 1', '"format": 2'), "format 2, and this release reads format 1"),
        (STORED.replace('"format": 1', '"format": "1"'), "must be the number 1"),
        (STORED.replace('"p999_us"', '"p99.9"'), r'points\[0\] has no "p999_us"'),
        (STORED.replace("400000.0", '"400k"'), r'points\[1\].offered_rps is "400k"'),
        (STORED.replace("400000.0", "0"), "offered_rps is 0"),
        (STORED.replace("4657.151", "NaN"), "p50_us is NaN"),
        (STORED.replace("4657.151", "-1"), "p50_us is -1"),
        (STORED.replace('"tcg"', "[]"), "accelerator is a list"),
        (STORED.replace('"seed": 1,', '"seed": 1, "seed": 2,'), '"seed" twice'),
    ],
    ids=lambda text: text[:20] if len(text) < 60 else "",
)
def test_a_bad_file_is_refused_by_name_and_cause(tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text, errors="surrogateescape")
    (tmp_path / "a.png").write_text("earlier")
    with pytest.raises(FarsealError, match=f"cannot plot .*bad.json: .*{cause}"):
        run_here("plot", str(FIRST_RELEASE), str(tmp_path / "bad.json"), "-o", str(tmp_path / "a.png"))
    assert (tmp_path / "a.png").read_text() == "earlier"


def test_a_folder_without_results_and_an_endless_file_are_refused(tmp_path):
    for source, cause in ((tmp_path, "results.json: No such file"), ("/dev/zero", "more than 64 MiB")):
        with pytest.raises(FarsealError, match=cause):
            run_here("plot", str(source), "-o", str(tmp_path / "a.png"))


def test_the_plot_never_replaces_an_input(tmp_path):
    shutil.copytree(FIRST_RELEASE, tmp_path / "run")
    (tmp_path / "a.svg").symlink_to("run/results.json")
    with pytest.raises(FarsealError, match="same file as the input"):
        run_here("plot", str(tmp_path / "run"), "-o", str(tmp_path / "a.svg"))
    assert (tmp_path / "run/results.json").read_text() == STORED
