"""What the tests of `farseal run` share."""

import contextlib
import json
import os
import platform
import re
import subprocess
import sys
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

LINUX_VERSION = tuple(map(int, platform.release().split(".")[:2]))
needs_move = pytest.mark.skipif(LINUX_VERSION < (6, 8), reason="this kernel has no UFFDIO_MOVE")
OLD_WAY = {"FARSEAL_NO_UFFDIO_MOVE": "1"}
ALWAYS_TEST = {"FARSEAL_PIN_TEST": "always"}

NO_RAM_SAVED = (
    "farseal: no RAM is being saved: without --memnode or --pool, far pages stay in this machine's memory\n"
)

ALL_SCENARIOS = subprocess.check_output([program("unmodified-dynamic")], text=True).split()
# Those called `alone_` have tests of their own.
SCENARIOS = [name for name in ALL_SCENARIOS if not name.startswith("alone_")]

_DENYING = """
import ctypes, os, struct, sys
rules = [(0x20, 0, 0, 0), (0x15, 0, 1, int(sys.argv[1])), (6, 0, 0, int(sys.argv[2])), (6, 0, 0, 0x7fff0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
assert prctl(38, word(1), word(0), word(0), word(0)) == 0
assert prctl(22, word(2), struct.pack("HP", len(rules), ctypes.addressof(code))) == 0
os.execv(sys.argv[3], sys.argv[3:])
"""


def denying(call, kills=False):
    """Words that run a command with this system call forbidden, as in a container."""
    return [sys.executable, "-c", _DENYING, str(call), str(0x80000000 if kills else 0x50001)]


def status_field(pid, name):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/status").read_text().partition(f"\n{name}:")[2].split()[0]


def has_ended(pid):
    return status_field(pid, "State") in (None, "Z")


def scenario(name, pages, linking="dynamic"):
    return [str(Path(program(f"unmodified-{linking}")).resolve()), name, str(pages)]


def command(*words):
    return [str(native.built("bin/farseal")), "run", *map(str, words)]


def run_far(argv, folder, env=None, **paging):
    """Straight through the supervisor. Gives the ended process, with its `stats` and without NO_RAM_SAVED."""
    stats = folder / "stats.json"
    words = supervisor_command(Paging(stats=stats, **paging), argv)
    environment = {**os.environ, **(env or {})}
    result = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True, timeout=200)
    result.stderr = result.stderr.replace(NO_RAM_SAVED, "", 1)
    result.stats = json.loads(stats.read_text() or "{}") if stats.exists() else {}
    return result
