"""A core holds the pages that were absent. tests/test_run_guest.py tries other values of core_pattern."""

import re
import signal
import stat
import subprocess
from pathlib import Path

import pytest

import cores
from farseal.units import KIB, MIB
from running import needs_privilege, run_far, scenario

PAGES = 512

pytestmark = [
    needs_privilege,
    pytest.mark.skipif(
        not re.fullmatch(r"core[^/]*\n", Path("/proc/sys/kernel/core_pattern").read_text())
        or subprocess.run(["sh", "-c", "ulimit -c unlimited"], check=False).returncode != 0,
        reason="this machine writes no core to the working folder",
    ),
]


def crash(folder, setup="", name="alone_crash"):
    script = f'ulimit -c unlimited; umask 0; {setup}\nexec "$@"'
    result = run_far(["sh", "-c", script, "sh", *scenario(name, PAGES)], folder, local_bytes=256 * KIB)
    return result, next(folder.glob("core*"), None)


def test_the_core_is_whole_private_and_sparse(tmp_path):
    result, core = crash(tmp_path)
    assert (result.returncode, result.stderr) == (-signal.SIGSEGV, "")
    with core.open("rb") as file, cores.mapped(file) as contents:
        assert cores.held(contents, result.stdout, PAGES) == {"plain", "closed"}
    assert stat.S_IMODE(core.stat().st_mode) == 0o600
    assert core.stat().st_blocks * 512 < 32 * MIB
    assert result.stats["peak_local_bytes"] <= 256 * KIB


def test_coredump_filter_leaves_far_memory_out(tmp_path):
    result, core = crash(tmp_path, "echo 0x34 >/proc/$$/coredump_filter")
    assert (cores.held(core.read_bytes(), result.stdout, PAGES), result.stderr) == (set(), "")


@pytest.mark.parametrize("blocks", [0, 2048])
def test_the_limit_on_its_size_holds(blocks, tmp_path):
    result, core = crash(tmp_path, f"ulimit -c {blocks}")
    assert (result.returncode, result.stderr) == (-signal.SIGSEGV, "")
    assert (core is not None) == (blocks > 0)
    assert core is None or core.stat().st_blocks <= blocks + 64


def test_a_core_that_cannot_be_completed_is_named(tmp_path):
    result, core = crash(tmp_path, name="alone_killed_by_seccomp")
    assert (result.returncode, core.exists()) == (-signal.SIGSYS, True)
    assert "has zeros for absent pages" in result.stderr
