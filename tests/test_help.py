"""How a new user finds their way: --help, suggestions and Tab."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from farseal import __version__, native
from farseal.command_line.root import Root
from farseal.main import COMMANDS
from helpers import run_farseal
from terminal import on_terminal

ROOT = Root(COMMANDS)


def walk(command=ROOT, name="farseal", parent=None):
    context = click.Context(command, parent, name, terminal_width=80)
    yield context
    if isinstance(command, click.Group):
        for each in command.list_commands(context):
            yield from walk(command.get_command(context, each), each, context)


def parse(words):
    """As far as the command's own body."""
    context = click.Context(ROOT, info_name="farseal")
    while isinstance(context.command, click.Group):
        name, command, words = context.command.resolve_command(context, words)
        is_group = isinstance(command, click.Group)
        context = (
            click.Context(command, context, name) if is_group else command.make_context(name, words, context)
        )
    return context


@pytest.mark.parametrize("context", list(walk()), ids=lambda context: context.command_path)
def test_help_has_examples_that_parse(context, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("ours", "trial"):
        Path(folder).mkdir()
    for file in ("trial/server.pem", "trial/client.pem", "hello.cred", "sort.npy"):
        Path(file).touch()
    block = re.search(r"Examples?:\n(.+?)\n\n", context.get_help(), re.DOTALL)[1]
    examples = re.findall(r"\bfarseal ([^\n#|<>)]+)", block)
    shown = [parse(shlex.split(example)).command_path for example in examples]
    assert any(path.startswith(context.command_path) for path in shown)
    options = [each for each in context.command.params if isinstance(each, click.Option)]
    assert [option.name for option in options if not (option.help or option.hidden)] == []


def test_every_command_is_in_the_list_and_in_the_manual():
    names = ROOT.list_commands(None)
    modules = {path.stem for path in Path(sys.modules["farseal.commands"].__file__).parent.glob("[a-z]*.py")}
    assert {name.replace("-", "_") for name in names} == modules
    listing = run_farseal().stdout.decode()
    manual = (Path(__file__).parents[1] / "docs/commands.md").read_text()
    assert re.findall(r"^  ([a-z-]+)  +[A-Z]", listing, re.MULTILINE) == ["--version", *names]
    assert [name for name in names if f"| `farseal {name}" not in manual] == []


def test_the_version():
    assert run_farseal("--version").stdout.decode() == f"farseal {__version__}\n"


def test_a_group_alone_shows_its_help():
    result = run_farseal("smt")
    assert (result.returncode, result.stdout[:18]) == (0, b"Usage: farseal smt")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("swep", "sweep"), ("BOOT", "boot"), ("help", "--help"), ("authority enroll", "authority enrol")],
)
def test_a_mistyped_command_suggests_the_near_one(typed, meant):
    with pytest.raises(click.UsageError, match=f"Did you mean `farseal {meant}`"):
        parse(typed.split())


@pytest.mark.parametrize(("command", "spared"), [("run", {"farseal.guests.qemu"}), ("boot", {"tempfile"})])
def test_a_programs_start_pays_for_no_heavy_import(command, spared):
    modules = f"farseal.command_line.root, farseal.commands.{command}"
    script = f"import sys; sys.path[:] = {sys.path!r}; import {modules}"
    loaded = subprocess.check_output(
        [sys.executable, "-S", "-c", f"{script}; print(*sys.modules)"], text=True
    )
    assert f"farseal.commands.{command}" in loaded.split()
    assert not set(loaded.split()) & {"numpy", "matplotlib", "scapy", "click.shell_completion", *spared}


def test_tab_completes_in_bash(tmp_path):
    (tmp_path / "some data.txt").touch()
    path = f"{native.built('bin/farseal').resolve().parent}:{os.environ['PATH']}"
    variables = {"PATH": path, "INPUTRC": os.devnull, "HISTFILE": os.devnull, "PS1": "ready>"}
    with on_terminal("bash", "--norc", cwd=tmp_path, **variables) as bash:
        bash.expect("ready>")
        bash.type('eval "$(farseal completion bash)"\n')
        for typed, completed in [
            ("gate\tatt\tsom\t", "gateway attach some data.txt"),
            ("boot --cry\trn\t--file som\t", "boot --crypto rnic --file some data.txt"),
            ("run --fetch=b\t-- cat som\t", "run --fetch=busy -- cat some data.txt"),
            ("serve --listen udp://127.0.0.1:0 ro\t", "serve --listen udp://127.0.0.1:0 rocksdb"),
        ]:
            bash.expect("ready>")
            bash.type(f"farseal {typed}\x01printf '%s ' {{begin,}} \x05 {{end,}}\n")
            assert bash.expect(r"begin farseal (.*) end ")[1] == completed


@pytest.mark.parametrize(("shell", "hook"), [("zsh", "#compdef farseal"), ("fish", "--command farseal")])
def test_the_other_shells_get_their_scripts(shell, hook):
    script = run_farseal("completion", shell).stdout.decode()
    assert hook in script
    assert f"_FARSEAL_COMPLETE={shell}_complete" in script
