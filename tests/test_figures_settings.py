"""Which settings `farseal figures` takes from its options, its defaults and an existing folder."""

import itertools
import json
import os
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pytest

from farseal import machine
from farseal.commands import figures as command
from farseal.errors import FarsealError
from farseal.figures import checks, measuring, report
from farseal.figures.defaults import choose_settings
from farseal.figures.profiles import Settings
from farseal.figures.store import finished_panels, read_run
from farseal.measuring.faiss_options import FaissOptions
from figure_worlds import LIKE_THE_PAPER, World, contents
from test_faiss import write
from vector_files import save_hdf5

FIRST_RELEASE = Path(__file__).parent / "stored/figures-0.1.0"  # its results/, with fewer repeats and curves


@pytest.fixture
def reports(monkeypatch):
    """The arguments of each report, none of which is drawn."""
    calls = []
    World(monkeypatch, LIKE_THE_PAPER)
    monkeypatch.setattr(report, "write_report", lambda store, beside: calls.append((store.run, beside)))
    return calls


def figures(*arguments):
    command.figures.main([str(word) for word in arguments], standalone_mode=False)


def with_accelerator(monkeypatch, accelerator):
    monkeypatch.setattr(checks, "choose_accelerator", lambda: accelerator)


def chosen(reports):
    settings = reports[-1][0]["settings"]
    return tuple(settings[name] for name in ("host", "workers", "nic_model", "accelerator"))


@pytest.mark.parametrize(
    ("accelerator", "options", "expected"),
    [
        ("kvm", [], ("unikernel", 1, None, "kvm")),
        ("tcg", [], ("linux", 1, None, None)),
        ("tcg", ["--host", "unikernel"], ("unikernel", 1, None, "tcg")),
        ("kvm", ["--host", "linux", "--workers", 2], ("linux", 2, None, None)),
    ],
)
def test_the_unikernel_is_the_default_where_kvm_works(
    tmp_path, reports, monkeypatch, accelerator, options, expected
):
    with_accelerator(monkeypatch, accelerator)
    figures("fig4", *options, "--out", tmp_path)
    assert chosen(reports) == expected
    assert f"--host {expected[0]}" in json.loads((tmp_path / "data/run.json").read_text())["command"]


def test_options_that_are_left_out_are_the_folders(tmp_path, reports, monkeypatch):
    figures("fig4", "--host", "linux", "--workers", 2, "--link-delay", "1us", "--out", tmp_path)
    with_accelerator(monkeypatch, "kvm")
    figures("ablation", "--out", tmp_path)
    assert chosen(reports) == ("linux", 2, None, None)
    assert (tmp_path / "data/ablation.json").exists()
    with pytest.raises(FarsealError, match=r"other settings \(workers\)"):
        figures("--workers", 1, "--out", tmp_path)


@pytest.mark.long
def test_a_folder_of_the_first_release_redraws_with_its_command(tmp_path, monkeypatch):
    out = shutil.copytree(FIRST_RELEASE, tmp_path / "results")
    before = contents(out)
    with_accelerator(monkeypatch, "kvm")
    monkeypatch.setattr(measuring, "measure_panel", lambda *_: pytest.fail("measured again"))
    figures("--profile", "standard", "--out", out, "fig6", "ablation")
    assert contents(out / "data") == before
    assert (out / "ablation.png").exists()
    assert "Linux host" in (out / "README.md").read_text()


def test_the_runs_inside_a_folder_are_reported_beside_it(tmp_path, reports, capsys):
    shutil.copytree(FIRST_RELEASE, tmp_path / "old")
    (shutil.copytree(FIRST_RELEASE, tmp_path / "broken") / "data/faiss.json").write_text("{")
    (tmp_path / "notes").mkdir()
    figures("fig4", "--out", tmp_path)
    ((name, (run, panels)),) = reports[-1][1].items()
    assert (name, set(panels)) == ("old", {"ablation", "rocksdb", "faiss"})
    assert chosen([(run,)]) == ("linux", 1, None, None)
    assert "broken/data/faiss.json is damaged" in capsys.readouterr().err


def test_the_model_resumes_on_any_machine_and_saves_no_time(tmp_path, reports, monkeypatch):
    latency = World(monkeypatch, LIKE_THE_PAPER).path("latency", None)
    stand_in = types.SimpleNamespace(model_repeat=lambda *_: latency)
    monkeypatch.setitem(sys.modules, "farseal.figures.model.repeats", stand_in)
    figures("fig4", "--profile", "model", "--out", tmp_path)
    assert chosen(reports) == ("model", 8, "paper", None)
    assert reports[-1][0]["settings"]["link_delay_ns"] == 2072
    path = tmp_path / "data/latency.json"
    whole = path.read_bytes()
    panel = json.loads(whole)
    assert (panel["seconds"], len(panel["repeats"])) == (0, 5)
    path.write_text(json.dumps(panel | {"finished": False, "repeats": panel["repeats"][:2]}))
    elsewhere = machine.describe() | {"cpu": "another"}
    monkeypatch.setattr(machine, "describe", lambda: elsewhere)
    figures("fig4", "--out", tmp_path)
    assert path.read_bytes() == whole


def test_an_unfinished_folder_of_the_first_release_resumes_as_it_was_begun(tmp_path, reports, monkeypatch):
    out = shutil.copytree(FIRST_RELEASE, tmp_path / "results")
    with_accelerator(monkeypatch, "kvm")
    monkeypatch.setattr(machine, "describe", lambda: read_run(out)["machine"] | {"cpu": "another"})
    with pytest.raises(FarsealError, match="begun on another machine"):
        figures("fig4", "--out", out)
    monkeypatch.setattr(machine, "describe", lambda: read_run(out)["machine"])
    (out / "data/faiss.json").unlink()
    figures("fig6", "--profile", "standard", "--out", out)
    assert chosen(reports) == ("linux", 1, None, None)
    assert finished_panels(out)["faiss"]["experiment"]["data_bytes"] == 40 << 20


@pytest.mark.parametrize(
    ("options", "delay_ns", "in_command"),
    [
        (["--nic-model", "paper"], 2072, "--nic-model paper --out"),
        (["--nic-model", "paper", "--link-delay", "1us"], 1000, "--nic-model paper --link-delay 1us"),
        (["--nic-model", "paper", "--profile", "paper"], 0, "--nic-model paper --out"),
        (["--nic-model", "none"], 3300, "--host linux --out"),
    ],
)
def test_a_nic_model_takes_its_share_of_the_link_delay(tmp_path, reports, options, delay_ns, in_command):
    figures("fig4", "--host", "linux", *options, "--out", tmp_path)
    run = reports[-1][0]
    assert run["settings"]["link_delay_ns"] == delay_ns
    assert in_command in run["command"]


@pytest.mark.parametrize(
    ("accelerator", "engines"), [("kvm", {"aesni", "vaes", "rnic"}), ("tcg", {"aesni", "rnic"})]
)
def test_a_guest_has_only_its_own_engines(tmp_path, reports, monkeypatch, accelerator, engines):
    with_accelerator(monkeypatch, accelerator)
    figures("fig5", "--host", "unikernel", "--out", tmp_path)
    for name, expected in (("array", engines), ("explicit", engines | {"gcrypt"})):
        curves = finished_panels(tmp_path)[name]["repeats"][0].keys() - {"local"}
        assert {curve.split(".")[1] for curve in curves} == expected


def test_workers_need_cores(tmp_path, reports, monkeypatch, capsys):
    four_cores = machine.describe() | {"cores": 4}
    monkeypatch.setattr(machine, "describe", lambda: four_cores)
    with pytest.raises(FarsealError, match="5 workers need a core each"):
        figures("fig6", "--workers", 5, "--out", tmp_path / "five")
    assert not (tmp_path / "five").exists()
    for workers, is_warned in ((3, False), (4, True)):
        figures("fig6", "--workers", workers, "--out", tmp_path / str(workers))
        assert ("the RNIC has none of its own" in capsys.readouterr().err) == is_warned


@pytest.fixture
def vector_files(tmp_path):
    """The options for a base of 2,000 vectors, 20 queries and their ground truth."""
    rows = np.random.default_rng(1).integers(0, 256, (2000, 128))
    return {
        "--vectors": write(tmp_path / "base.bvecs", rows),
        "--queries": write(tmp_path / "query.bvecs", rows[:20]),
        "--ground-truth": write(tmp_path / "truth.ivecs", np.tile(np.arange(1999, 999, -1), (20, 1))),
    }


def test_vector_files_are_recorded_and_needed_only_to_measure(tmp_path, reports, vector_files):
    figures("fig4", *itertools.chain(*vector_files.items()), "--out", tmp_path / "out")
    settings = reports[-1][0]["settings"]
    assert (settings["vectors"], settings["ground_truth"]) == ("base.bvecs", "truth.ivecs")
    assert settings["profile"]["experiments"]["faiss"]["data_bytes"] == 2000 * 520
    figures("fig4", "--out", tmp_path / "out")
    with pytest.raises(FarsealError, match="faiss cannot be measured without the file of --vectors"):
        figures("fig6", "--out", tmp_path / "out")
    figures("fig6", *itertools.chain(*vector_files.items()), "--out", tmp_path / "out")


def test_the_metric_is_recorded_and_must_be_an_hdf5_files_own(tmp_path, reports):
    base = save_hdf5(tmp_path / "base.hdf5", "angular", train=np.ones((50, 600)))
    with pytest.raises(FarsealError, match="is for --metric cosine, and not for ip"):
        figures("fig4", "--vectors", base, "--metric", "ip", "--out", tmp_path / "out")
    figures("fig4", "--vectors", base, "--metric", "cosine", "--out", tmp_path / "out")
    run = reports[-1][0]
    assert run["settings"]["metric"] == "cosine"
    assert "--metric cosine" in run["command"]
    saved = Settings.from_record(run["settings"])
    resumed = choose_settings("quick", {"faiss": FaissOptions(base)}, saved, None)
    assert resumed.faiss == FaissOptions(base, metric="cosine")


def test_a_mistyped_base_is_refused_even_if_faiss_comes_later(tmp_path, reports):
    with pytest.raises(FarsealError, match=r"cannot read .*absent\.bvecs"):
        figures("fig4", "--vectors", tmp_path / "absent.bvecs", "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"name":"standard"', '"name":"model"'),
        ('"seed":1', '"seed":1,"host":"model"'),
        ('"seed":1', '"seed":1,"nic_model":"fast"'),
        ('"seed":1', '"seed":1,"nic_model":"\\ud800"'),
    ],
)
def test_settings_that_no_run_can_have_are_refused_by_name(tmp_path, reports, old, new):
    path = shutil.copytree(FIRST_RELEASE, tmp_path / "out") / "data/run.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(FarsealError, match=r"run\.json is damaged"):
        figures("--out", tmp_path / "out")


def test_the_paper_profile_loads_a_hundred_million_of_biganns_vectors(tmp_path, reports, vector_files):
    os.truncate(vector_files["--vectors"], 132 * 10**9)  # a hole, which takes no space
    figures("fig4", "--profile", "paper", "--vectors", vector_files["--vectors"], "--out", tmp_path / "out")
    assert reports[-1][0]["settings"]["profile"]["experiments"]["faiss"]["data_bytes"] == 520 * 10**8


@pytest.mark.parametrize(
    ("option", "damage", "words"),
    [
        ("--vectors", lambda path: path.unlink(), "cannot read .*base.bvecs"),
        ("--vectors", lambda path: os.truncate(path, 1000), "it has 7 rows whole, and 8 are needed$"),
        ("--vectors", lambda path: os.truncate(path, 1999 * 132), "names vector 1,999, and 1,999 are loaded"),
        (
            "--queries",
            lambda path: write(path, np.zeros((20, 96))),
            "dimension: 96, and the base vectors have 128",
        ),
        ("--ground-truth", lambda path: write(path, np.zeros((19, 10))), "19 rows for 20 queries"),
        ("--ground-truth", lambda path: write(path, np.zeros((20, 9))), "needs 10 neighbours"),
    ],
)
def test_a_bad_vector_file_is_refused_before_anything_runs(
    tmp_path, reports, vector_files, option, damage, words
):
    damage(vector_files[option])
    with pytest.raises(FarsealError, match=words):
        figures(*itertools.chain(*vector_files.items()), "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()
