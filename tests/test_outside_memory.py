"""What `farseal run` says of the memory that it does not save, and what sparse data costs."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from farseal.units import GIB, KIB, MIB
from helpers import PAGE, pages
from live_jobs import MEMORY_KINDS, LiveJob, status_bytes
from memnodes import Node, wait_until
from running import NO_RAM_SAVED, needs_privilege

SLACK = 4 * MIB  # the interpreter's own
UNPRIVILEGED = ("setpriv", "--bounding-set", "-sys_admin,-checkpoint_restore")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can drop capabilities")


def can_open_mapped_files():
    return os.path.exists(next(Path("/proc/self/map_files").iterdir()))


def wait_for(job, **expected):
    def is_as_expected():
        counters = job.counters()
        return all(0 <= counters[f"outside_{kind}_bytes"] - size < SLACK for kind, size in expected.items())

    wait_until(is_as_expected, 60, f"the counters never came to {expected}")


@needs_privilege
@pytest.mark.skipif(Path("/proc/swaps").read_text().count("\n") > 1, reason="swap may take the pages")
@pytest.mark.parametrize("prefix", [(), pytest.param(UNPRIVILEGED, marks=[pytest.mark.long, needs_root])])
def test_each_kind_counts_once_and_is_warned_of_once(prefix, tmp_path):
    with LiveJob("run", "--local", "32M", "--", *MEMORY_KINDS, cwd=tmp_path, prefix=prefix) as job:
        sizes = {"shared": 40 * MIB, "stack": 12 * MIB, "other": 20 * MIB}
        for command, size in zip(("shared", "stack", "file_copy"), sizes.values(), strict=True):
            job.do(command, size)
        job.do("committed", 16 * MIB)
        sizes["shared"] += 16 * MIB
        job.do("children", 2)
        job.do("locked", 6 * MIB)
        job.do("heap", 48 * MIB)
        wait_for(job, locked=6 * MIB, table=256 * KIB, hugetlb=0, **sizes)
        counters = job.counters()
        assert 94 * MIB < counters["outside_bytes"] <= counters["peak_outside_bytes"] < 106 * MIB
        job.end()
        assert job.errors().count("`farseal swap`") == job.errors().count("outside --local (32 MiB)") == 1


@needs_privilege
@pytest.mark.skipif(not can_open_mapped_files(), reason="opening mapped files takes CAP_SYS_ADMIN")
def test_shared_memory_that_nobody_has_touched_lately_counts_until_it_is_freed():
    with LiveJob("run", "--local", "64M", "--", *MEMORY_KINDS) as job:
        job.do("shared_by_ended_child", 16 * MIB)
        wait_for(job, shared=16 * MIB)
        job.do("release")
        wait_for(job, shared=0)
        assert job.counters()["peak_outside_bytes"] > 16 * MIB
        job.end()
        assert job.errors() == ""


@needs_privilege
def test_it_says_once_that_no_ram_is_saved_unless_some_is(tmp_path):
    def errors(heap_bytes, *options):
        with LiveJob("run", "--local", "16M", *options, "--", *MEMORY_KINDS) as job:
            job.do("heap", heap_bytes)
            job.end()
            return job.errors()

    assert errors(MIB) == ""
    assert errors(24 * MIB) == NO_RAM_SAVED
    with tempfile.TemporaryDirectory(dir="/dev/shm") as in_ram:
        assert errors(24 * MIB, "--backing", f"{in_ram}/pool", "--memnode-size", "32M") == NO_RAM_SAVED
    with Node() as node:
        assert errors(24 * MIB, "--memnode", node.url) == ""
    if subprocess.check_output(["stat", "-fc", "%T", tmp_path]) not in (b"tmpfs\n", b"ramfs\n"):
        assert errors(24 * MIB, "--backing", tmp_path / "pool", "--memnode-size", "32M") == ""


@needs_privilege
@pytest.mark.parametrize(
    "stride", [8 * MIB, *(pytest.param(s, marks=pytest.mark.long) for s in (64 * KIB, GIB))]
)
def test_sparse_data_costs_the_supervisor_under_5_percent(stride):
    touched = 64 * MIB
    with (
        Node("128M") as node,
        LiveJob("run", "--local", "8M", "--memnode", node.url, "--", *MEMORY_KINDS) as job,
    ):
        job.do("heap", 16 * MIB)
        before = job.counters()["metadata_bytes"], status_bytes(job.job.server, "RssAnon")
        job.do("heap", touched // PAGE * stride, stride)
        assert job.counters()["metadata_bytes"] - before[0] < touched / 20
        assert status_bytes(job.job.server, "RssAnon") - before[1] < touched / 20
        wait_until(lambda: job.counters()["outside_table_bytes"] > touched * min(stride / (2 * MIB), 1))


@needs_privilege
def test_plentiful_memory_is_filled_ahead_for_dense_data_only():
    with LiveJob("run", "--local", "1G", "--", *MEMORY_KINDS) as job:
        job.do("heap", 512 * MIB, 64 * KIB)
        sparse = job.counters()
        assert sparse["local_bytes"] < 128 * MIB
        job.do("heap", 64 * MIB)
        assert job.counters()["faults"] - sparse["faults"] < 100


@pytest.mark.parametrize("host", ["linux", "unikernel"])
def test_sparse_data_costs_a_library_under_5_percent(host):
    with pages(host, local_bytes=MIB) as driven:
        driven.do("sparse", 2048, 8 * MIB // PAGE)


@needs_privilege
@pytest.mark.skipif(not can_open_mapped_files(), reason="takes CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE")
def test_the_holes_of_a_huge_shared_file_do_not_hold_the_count_up():
    """Looking at each page would take a minute, and the next count would come hours later."""
    with (
        tempfile.NamedTemporaryFile(dir="/dev/shm") as file,
        LiveJob("run", "--local", "32M", "--", *MEMORY_KINDS, file.name) as job,
    ):
        job.do("sparse_file", 32 * 1024 * GIB, 8 * MIB)
        wait_for(job, shared=8 * MIB)
        job.do("release")
        wait_for(job, shared=0)
        job.end()
