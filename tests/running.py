"""What the tests of `farseal run` share."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from farseal import native
from farseal.commands.run import supervisor_command
from farseal.paging import Paging
from helpers import program

_CAP_SYS_PTRACE = 19
_capabilities = re.search(r"^CapEff:\s*(\w+)", Path("/proc/self/status").read_text(), re.MULTILINE)[1]

needs_privilege = pytest.mark.skipif(
    not int(_capabilities, 16) >> _CAP_SYS_PTRACE & 1,
    reason="`farseal run` needs CAP_SYS_PTRACE; `make test-full` tests it in a guest",
)

ALL_SCENARIOS = subprocess.check_output([program("unmodified-dynamic")], text=True).split()
# Those called `alone_` have tests of their own.
SCENARIOS = [name for name in ALL_SCENARIOS if not name.startswith("alone_")]


def scenario(name, pages, linking="dynamic"):
    return [str(Path(program(f"unmodified-{linking}")).resolve()), name, str(pages)]


def command(*words):
    return [str(native.built("bin/farseal")), "run", *map(str, words)]


def run_far(argv, folder, env=None, **paging):
    """Straight through the supervisor, which starts sooner. Gives the ended process, with its `stats`."""
    stats = folder / "stats.json"
    words = supervisor_command(Paging(stats=stats, **paging), argv)
    environment = {**os.environ, **(env or {})}
    result = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True, timeout=200)
    result.stats = json.loads(stats.read_text() or "{}") if stats.exists() else {}
    return result
