"""Moving the cap: `farseal resize`, and the library's call."""

import os
import subprocess
from pathlib import Path

import pytest

from farseal.units import MIB
from helpers import PAGE, pages, program, run_farseal
from live_jobs import MEMORY_KINDS, LiveJob, status_bytes
from memnodes import Node, wait_until
from running import needs_privilege


@needs_privilege
def test_run_gives_ram_back_and_takes_it_again():
    with LiveJob("run", "--local", "1M", "--", *MEMORY_KINDS) as job:
        process = job.job.read()["program"]
        assert job.resize("128M", process) == ""
        job.do("heap", 64 * MIB)
        assert status_bytes(process, "RssAnon") > 64 * MIB
        assert job.resize("8M") == ""
        counters = job.counters()
        assert counters["local_bytes"] <= counters["cap_bytes"] == 8 * MIB
        assert status_bytes(process, "RssAnon") < 12 * MIB
        assert "between 256 KiB and" in job.resize("4K")
        job.end()


@needs_privilege
def test_run_keeps_every_byte_while_the_cap_moves():
    with LiveJob("run", "--local", "8M", "--", *MEMORY_KINDS) as job:
        job.do("churn", 24 * MIB)
        for size in (1, 64, 2, 16, 0.5, 6) * 2:
            faults = job.counters()["faults"]
            assert job.job.resize(int(size * MIB)) is None
            assert job.counters()["cap_bytes"] == size * MIB
            wait_until(lambda faults=faults, size=size: size > 8 or job.counters()["faults"] > faults + 300)
        job.end()


@needs_privilege
def test_a_shrink_that_the_node_has_no_room_for_is_refused():
    with (
        Node("32M") as node,
        LiveJob("run", "--local", "128M", "--memnode", node.url, "--", *MEMORY_KINDS) as job,
    ):
        job.do("heap", 48 * MIB)
        assert "more on the memory nodes, which have room for" in job.resize("8M")
        assert job.counters()["cap_bytes"] == 128 * MIB
        job.do("release")
        job.do("heap", 16 * MIB)
        assert job.resize("8M") == ""
        job.end()


@needs_privilege
def test_small_processes_that_sleep_are_shrunk_too_and_sleep_on():
    """They have no agent until the cap is too small for that."""
    script = "for each in 1 2 3 4 5 6 7 8; do sleep 1000 & done; echo done; read line; jobs; kill $(jobs -p)"
    with LiveJob("run", "--local", "1G", "--", "bash", "-c", script) as job:
        assert job.read_line() == "done\n"
        wait_until(lambda: job.counters()["local_bytes"] > MIB)
        assert job.resize("256K") == ""
        job.start("go on")
        assert job.process.stdout.read().count("Running") == 8
        job.end()


@needs_privilege
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_cannot_resize():
    asking = "import os, socket, sys; s = socket.socket(socket.AF_UNIX); os.setuid(65534)\n"
    asking += "s.connect('\\0' + sys.argv[1]); s.sendall(b'resize 1048576\\n'); print(s.recv(1))"
    with LiveJob("run", "--local", "8M", "--", *MEMORY_KINDS) as job:
        result = subprocess.run([MEMORY_KINDS[0], "-c", asking, job.job.socket_name], capture_output=True)
        assert result.stdout == b"b''\n" or b"Reset" in result.stderr or b"BrokenPipe" in result.stderr
        assert job.counters()["cap_bytes"] == 8 * MIB


def guest_ram_in_use(launcher):
    files = Path(f"/proc/{launcher}/fd").iterdir()
    return next(file.stat().st_blocks * 512 for file in files if "farseal-local" in str(file.resolve()))


def test_a_guest_gives_ram_back_and_grows_within_its_ram():
    with LiveJob("boot", "--local", "48M", "--cpus", 2, "--", program("pages-unikernel")) as job:
        job.do("map", 32 * MIB // PAGE, 0)
        job.do("fill", 1, 0)
        before = guest_ram_in_use(job.job.server)
        job.start("check", 1, 0)
        assert job.resize("2M") == ""
        assert job.read_line() == "done\n"
        assert guest_ram_in_use(job.job.server) < before - 28 * MIB
        assert "start it with a larger --kernel-memory" in job.resize("64G")
        assert job.resize("52M") == ""
        job.do("check", 1, 0)
        assert job.counters()["local_bytes"] > 31 * MIB
        job.end()


@pytest.mark.parametrize("host", ["linux", "unikernel"])
def test_the_call_moves_the_cap_under_racing_threads(host):
    with pages(host, local_bytes=4 * MIB, freshness="tree") as driven:
        driven.do("map", 1024)
        driven.do("race_resizing", 3, 4000)
        driven.end()


def test_a_program_that_a_launcher_started_on_linux_hears_resize():
    with pages("linux", as_job=True, local_bytes=32 * MIB) as driven:
        driven.do("map", 16 * MIB // PAGE)
        driven.do("fill", 1)
        before = status_bytes(driven.node.pid, "RssAnon")
        assert run_farseal("resize", driven.node.pid, "--local", "1M").returncode == 0
        assert status_bytes(driven.node.pid, "RssAnon") < before - 14 * MIB
        driven.do("check", 1)
        driven.end()
        assert b"no pager open" in run_farseal("resize", os.getpid(), "--local", "2M").stderr
