"""Whatever takes paging options agrees with their table."""

import os
import re
from pathlib import Path

import pytest

from farseal import far
from farseal.commands.run import supervisor_command
from farseal.errors import FarsealError
from farseal.paging import Paging, option_table
from helpers import run_farseal
from in_process import run_here, usage_error

OPTIONS = option_table().values()


def test_the_manual_has_each_option_with_its_values_default_and_hosts():
    manual = (Path(__file__).parents[1] / "docs/commands.md").read_text().partition("## Paging options")[2]
    rows = re.findall(r"^\| `(?:--)?([a-z-]+)` \|(.*)\|$", manual.partition("| Engine |")[0], re.MULTILINE)
    found = {name: [cell.strip() for cell in rest.replace("`", "").split("|")][:3] for name, rest in rows}
    texts = {"nodes": "URLs", "pool": "a URL", "input_file": "a file", "output_file": "a file"}
    texts["nic_model"] = "a model"
    assert found == {
        option.name: [
            option.values.removeprefix("one of ") or texts[option.type],
            option.default_text,
            ", ".join(option.hosts)
            .replace("library, run, boot, iso, disk", "all")
            .replace("library, run, boot, iso", "all but disk")
            .replace("library, run, boot, disk", "all but iso"),
        ]
        for option in OPTIONS
    }


@pytest.mark.parametrize(
    ("command", "host"),
    [("run", "run"), ("boot", "boot"), ("serve", "boot"), ("sweep", "boot"), ("image", "iso")],
)
def test_help_shows_only_the_options_that_the_command_takes(command, host):
    shown = set(re.findall(r"^  --([a-z-]+)", run_farseal(command, "--help").stdout.decode(), re.MULTILINE))
    assert shown & set(option_table()) == {option.name for option in OPTIONS if host in option.hosts}


def test_run_passes_on_every_option_that_it_takes_and_refuses_the_others(monkeypatch, tmp_path):
    started = []
    monkeypatch.setattr(os, "execve", lambda path, words, environment: started.append(words[1:-2]))
    monkeypatch.setattr("signal.signal", lambda number, handler: None)
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    remote = (
        "local=1m fetch=busy crypto=none cipher=aes-gcm prefetch=trend eviction=fifo freshness=tree "
        "tree-depth=3 tree-cache=8k memnode=tcp://a:1 pool=etcd://a credential=file replicas=2 "
        "allocation=rpc nic-keys=file link-delay=3us nic-model=paper,rate=25g timeout=2s "
        "stats=out trace=record"
    )
    typed = [remote.split(), ["memnode-size=1g", "backing=new"]]
    for words in typed:
        run_here("run", *(f"--{word}" for word in words), "--", "true")
    assert started == typed
    names = {word.partition("=")[0] for words in typed for word in words}
    assert names == {option.name for option in OPTIONS if "run" in option.hosts}
    for word in ("--shed-after=1s", "--workers=2"):
        assert "is not for `run`" in usage_error("run", word, "--", "true")


@pytest.mark.parametrize("option", OPTIONS, ids=lambda option: option.name)
def test_python_takes_each_option_by_both_of_its_names(option):
    value = option.choices[-1] if option.choices else option.most if option.values else "text"
    paging = far.paging_of(**{option.keyword: value})
    assert paging == Paging(**{option.field: value})
    assert getattr(paging, option.field) == value
    assert [word.partition("=")[0] for word in paging.words()] == [option.name]


def test_the_names_that_python_programs_use_stay():
    fields = (
        "local_bytes memnode_bytes link_delay_ns timeout_ns shed_after_ns tree_cache_bytes memnodes nic_keys"
    )
    assert set(fields.split()) <= {option.field for option in OPTIONS}
    assert {"local", "memnodes", "timeout", "tree_depth", "tree_cache"} <= {each.keyword for each in OPTIONS}


def test_zero_selects_the_default_only_where_it_is_no_value():
    paging = Paging(1 << 20, timeout_ns=0, shed_after_ns=0, memnode_bytes=None)
    assert supervisor_command(paging, ["x"])[1:] == ["local=1m", "shed-after=0", "--", "x"]
    assert (paging.timeout_ns, paging.link_delay_ns, paging.memnode_bytes) == (0, 0, None)
    assert {paging, paging.replaced(fetch="yield", memnodes=[])} == {paging}
    assert paging != paging.replaced(shed_after_ns=None)


def test_a_mistyped_name_is_refused():
    with pytest.raises(FarsealError, match="there is no paging option timeout"):
        Paging(1 << 20, timeout=5)
