"""Which settings `farseal figures` takes from its options, its defaults and an existing folder."""

import json
import shutil
import sys
import types
from pathlib import Path

import pytest

from farseal import machine
from farseal.commands import figures as command
from farseal.errors import FarsealError
from farseal.figures import measuring, report
from figure_worlds import LIKE_THE_PAPER, World, contents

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
    monkeypatch.setattr(command, "choose_accelerator", lambda: accelerator)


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
