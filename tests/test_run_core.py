"""A core holds the pages that were absent. tests/test_run_guest.py tries other values of core_pattern."""

import contextlib
import os
import re
import signal
import stat
import subprocess
from pathlib import Path

import pytest

import cores
from farseal.units import KIB, MIB
from helpers import PAGE
from memnodes import Process, wait_until
from running import command, needs_privilege, run_far, scenario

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


def test_no_more_is_fetched_than_a_small_core_can_hold(tmp_path):
    pages, limit = 8 * PAGES, 2 * PAGES * PAGE
    argv = ["prlimit", f"--core={limit}", *scenario("alone_abort", pages, "static")]
    result = run_far(argv, tmp_path, local_bytes=256 * KIB, prefetch="none")
    assert (result.returncode, result.stderr) == (-signal.SIGABRT, "")
    assert result.stats["fetches"] < pages / 2
    core = next(tmp_path.glob("core*")).read_bytes()
    kept = cores.memory(core, int(result.stdout.split()[1], 16), pages * PAGE, whole=False)
    assert len(kept) > limit / 2
    assert kept == cores.filled(pages)[: len(kept)]


def test_a_crashed_owner_gives_up_its_robust_locks(tmp_path):
    result, _ = crash(tmp_path, "ulimit -c 8", "alone_crash_with_a_robust_lock")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("killed", ["command", "program"])
def test_a_kill_ends_the_copying(killed, tmp_path):
    def is_copying():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            return any(
                "farseal-core" in os.readlink(each) for each in Path(f"/proc/{supervisor}/fd").iterdir()
            )

    options = ("--local", "1M", "--prefetch", "none", "--link-delay", "10ms")  # the copy would take 40 s
    argv = command(*options, "--", *scenario("alone_abort", 8 * PAGES))
    with Process(argv, ["prlimit", "--core=unlimited"], cwd=tmp_path) as job:
        job.read_line()
        front = job.process.pid
        supervisor = Path(f"/proc/{front}/task/{front}/children").read_text().split()[0]
        wait_until(is_copying)
        if killed == "command":
            job.kill()
            wait_until(lambda: "the farseal command was killed" in job.errors())
        else:
            children = Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split()
            [crashed] = [pid for pid in children if Path(f"/proc/{pid}/comm").read_text().startswith("unmod")]
            os.kill(int(crashed), signal.SIGKILL)
            assert job.process.wait(20) == -signal.SIGKILL
        wait_until(lambda: not is_copying())
    assert list(tmp_path.iterdir()) == []


def test_a_core_that_cannot_be_completed_is_named(tmp_path):
    result, core = crash(tmp_path, name="alone_killed_by_seccomp")
    assert (result.returncode, core.exists()) == (-signal.SIGSYS, True)
    assert "has zeros for absent pages" in result.stderr
