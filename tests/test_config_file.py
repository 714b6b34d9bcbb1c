"""--config and FARSEAL_CONFIG, and bare numbers where a unit is meant."""

import ctypes
import json
import os
import subprocess
from pathlib import Path

import click
import numpy as np
import pytest

from farseal import far
from farseal.command_line.paging_options import paging_options
from farseal.command_line.swept_paging import swept_paging_options
from farseal.config_file import ConfigFile
from farseal.errors import FarsealError
from farseal.paging import Paging, option_table
from farseal.units import GIB, MIB
from in_process import run_here, usage_error
from running import command, needs_privilege

NODES = ("tcp://127.0.0.1:1", "tcp://127.0.0.1:2")
SITE = f"""format = 1
local = "1G"   # not for a disk
memnode = {json.dumps(NODES)}
replicas = 2
credential = "web.cred"
timeout = "2s"
workers = 2
"""


@pytest.fixture
def config(tmp_path, monkeypatch):
    """In a folder that is not the current one."""
    monkeypatch.chdir(tmp_path)
    Path("etc").mkdir()
    Path("etc/web.cred").touch()
    Path("etc/f.toml").write_text(SITE)
    return Path("etc/f.toml")


def paging_for(host, *words):
    @click.command()
    @paging_options(host)
    def probe(paging):
        return paging

    return probe.main(list(map(str, words)), standalone_mode=False)


def test_one_file_serves_every_host(config):
    shared = {"memnodes": NODES, "replicas": 2, "timeout_ns": 2 * 10**9}
    shared["credential"] = config.absolute().with_name("web.cred")
    assert paging_for("disk", "--config", config) == Paging(**shared)
    assert paging_for("run", "--config", config) == Paging(GIB, **shared) == far.paging_of(config=config)
    assert paging_for("boot", "--config", config) == Paging(GIB, workers=2, **shared)


@pytest.mark.parametrize("option", option_table().values(), ids=lambda option: option.name)
def test_the_file_takes_every_option_of_the_table(option, config):
    texts = {"nodes": NODES[0], "pool": "etcd://127.0.0.1:1", "nic_model": "paper"}
    limit = option.values.rpartition(" ")[2]
    config.write_text(f'{option.name} = "{limit or texts.get(option.type, "web.cred")}"')
    needed = {"network": {"memnode": NODES}, "tree": {"freshness": "tree"}}.get(option.needs, {})
    [(name, value)] = ConfigFile(config).under(needed, option.hosts[0]).items()
    assert name == option.name
    assert value == (option.most or limit or value)


def test_flags_win_and_take_along_what_depends_on_them(config):
    def with_flags(*words):
        return paging_for("run", "--config", config, *words)

    assert with_flags("--local=4M").local_bytes == 4 * MIB
    assert with_flags("--memnode=tcp://127.0.0.1:3", "--replicas=1").memnodes == ("tcp://127.0.0.1:3",)
    assert with_flags("--memnode=shm://") == Paging(GIB, timeout_ns=2 * 10**9)
    with pytest.raises(click.UsageError, match=r"--replicas 2 needs as many .*; etc/f\.toml sets replicas$"):
        with_flags("--memnode=tcp://127.0.0.1:3")
    config.write_text('freshness = "tree"\ntree-depth = 3\nbacking = "pool"\nmemnode-size = 1048576')
    assert with_flags("--freshness=local", "--memnode", NODES[0]) == Paging(
        memnodes=NODES[:1], memnode_bytes=MIB
    )


def test_the_flag_wins_over_the_variable_and_an_empty_one_is_unset(config, monkeypatch):
    monkeypatch.setenv("FARSEAL_CONFIG", str(config))
    assert paging_for("run").local_bytes == GIB
    assert paging_for("run", "--config", os.devnull) == Paging() == far.paging_of()
    monkeypatch.setenv("FARSEAL_CONFIG", "")
    assert paging_for("run") == Paging()
    monkeypatch.setenv("FARSEAL_CONFIG", "gone.toml")
    assert usage_error("run", "--", "true") == (
        "cannot read the config file gone.toml: No such file or directory (named by FARSEAL_CONFIG)"
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_is_the_same(config, encoding):
    plain = paging_for("run", "--config", config)
    config.write_bytes(SITE.replace("\n", "\r\n").encode(encoding))
    assert paging_for("run", "--config", config) == plain


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("timeout = 5", ': timeout: a time needs a unit, as in "5s" or "5ms"'),
        ('timeout = "5"', ": timeout: '5' is not a time"),
        (
            "local = 256M",
            ", line 1: not TOML: Expected newline or end of document after a statement. Text needs",
        ),
        ("local = 256", ": local: it takes a size from 256K to 8T; a bare number is in bytes"),
        ("replicas = true", ": replicas: it takes a value such as 2"),
        ("workers = 0", ": workers: it takes a count from 1 to 64"),
        ('crypto = "des"', ": crypto: it takes one of auto, "),
        ('memnodes = ["tcp://a:1"]', ": memnodes: there is no such option. Did you mean `memnode`?"),
        ("tree_depth = 2", ": tree_depth: there is no such option. Did you mean `tree-depth`?"),
        ('memnode = ["tcp://a:1", 7]', ": memnode, item 2: it takes a value such as"),
        ('[run]\nlocal = "1G"', ": run: the file has no sections"),
        ("metrics = 9100", ": metrics: it is not a paging option"),
        ("format = 2\nnew = 1", ": format: this Farseal reads only `format = 1`"),
        ('memnode = "tcp://a:1"\ncredential = "gone"', ": credential: File '"),
        ('stats = "a\\u0000b"', ": stats: it takes text in quotes"),
        pytest.param("#" * 70_000, " is too large", id="large"),
    ],
)
def test_a_fault_names_the_file_and_the_key(config, text, words):
    config.write_text(text)
    assert usage_error("run", "--config", str(config), "--", "true").startswith(f"{config}{words}")


@pytest.mark.parametrize("victim", ["f.toml", "web.cred"])
def test_an_output_in_the_file_cannot_be_one_of_the_inputs(config, victim):
    config.write_text(f'{SITE}stats = "{victim}"')
    with pytest.raises(FarsealError, match="is the same file as the input"):
        run_here("run", "--config", str(config), "--", "true")


def test_a_command_that_records_its_options_says_what_the_variable_sets(config, monkeypatch, capsys):
    @click.command()
    @swept_paging_options("boot", records_if=lambda _: True)
    def probe(pagings):
        return pagings.for_data(GIB)

    config.write_text('local = "8M"\nfetch = "busy"\ncrypto = "none"')
    monkeypatch.setenv("FARSEAL_CONFIG", str(config))
    pagings = probe.main(["--crypto=vaes,rnic"], standalone_mode=False)
    assert pagings == [Paging(8 * MIB, "busy", "vaes"), Paging(8 * MIB, "busy", "rnic")]
    assert capsys.readouterr().err == f"farseal: {config} (named by FARSEAL_CONFIG) sets local, fetch\n"


def test_a_command_with_no_use_for_it_ignores_the_variable_and_hides_it_from_its_own_commands(
    config, monkeypatch
):
    monkeypatch.setenv("FARSEAL_CONFIG", "gone.toml")
    assert "give either an image" in usage_error("image", "-o", "out")
    assert "FARSEAL_CONFIG" not in os.environ
    assert usage_error("image", "-o", "out", "--config", str(config)).startswith("--config needs --iso")


@needs_privilege
def test_a_plain_run_reads_the_variable_and_its_program_inherits_it(config):
    config.write_text('local = "3M"\nstats = "stats.json"')
    environment = os.environ | {"FARSEAL_CONFIG": str(config)}
    printed = subprocess.check_output(
        command("--", "printenv", "FARSEAL_CONFIG"), env=environment, timeout=60
    )
    assert printed.decode() == f"{config}\n"
    assert json.loads(config.with_name("stats.json").read_text())["cap_bytes"] == 3 * MIB


@pytest.mark.parametrize("number", [5, 0.5, 5000, np.int64(5)])
@pytest.mark.parametrize("name", ["timeout", "shed_after"])
def test_python_refuses_a_bare_number_too_small_to_be_nanoseconds(name, number):
    with pytest.raises(FarsealError, match=f'{name}={number} would be {number} ns, .* as in "{number}s"'):
        far.FarMemory(**{name: number})


def test_python_still_takes_nanoseconds_and_names_the_unit_of_a_size():
    assert far.paging_of(timeout=5 * 10**9, link_delay=3300) == far.paging_of(
        timeout="5s", link_delay="3.3us"
    )
    with pytest.raises(FarsealError, match="link_delay=25 would be 25 ns"):
        far.FarMemory(link_delay=25)
    with pytest.raises(FarsealError, match="not '256'; a bare number is in bytes"):
        far.FarMemory(local=256)
    assert usage_error("memnode", "--listen", NODES[0], "--size", "64").endswith("a bare number is in bytes")


def test_c_refuses_a_timeout_too_small_to_be_nanoseconds():
    options = far.c_options(Paging())
    options.fields[3] = 5  # timeout_ns
    assert not far.library().farseal_open(ctypes.byref(options))
    assert str(far.failure()).startswith("timeout_ns is in nanoseconds, and 5 is under a millisecond")
