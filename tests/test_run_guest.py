"""`farseal run` and the library on Debian's stock kernel.

Debian 12's has no UFFDIO_MOVE, drops one range at a time, and write-protects one mapping at a time.
"""

import json
import os
import signal

import pytest

import cores
import linux_guest
import regions
from farseal import native
from farseal.commands.run import supervisor_command
from farseal.paging import Paging
from farseal.units import KIB, MIB
from helpers import STOPPED
from live_jobs import MEMORY_KINDS
from memnodes import wait_until
from running import ALL_SCENARIOS, NO_RAM_SAVED, SCENARIOS, scenario

pytestmark = [pytest.mark.alone, pytest.mark.long, pytest.mark.timeout(900)]

PATIENCE = 400

ON_A_DISK = """
modprobe -a loop ext4 crc32c_generic
cd $(mktemp -d); truncate -s 8M disk; mkdir files; busybox mke2fs -F -b 4096 disk >/dev/null
mount -t ext4 -o loop disk files; cd files
"""


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    with linux_guest.booted(tmp_path_factory.mktemp("guest")) as booted:
        yield booted


def far(guest, argv, local=256 * KIB, **paging):
    words = supervisor_command(
        Paging(local_bytes=local, crypto="gcrypt", **paging, stats=guest.shared / "stats"), argv
    )
    return [os.path.realpath(words[0]), *words[1:]]


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(guest, name):
    result = guest.run(far(guest, scenario(name, 256, "static")), timeout=PATIENCE)
    assert (result.returncode, result.stderr.replace(NO_RAM_SAVED, "")) == (0, ""), str(result)
    assert result.stdout.endswith("passed\n")
    assert json.loads((guest.shared / "stats").read_text())["fetches"] > 0


@pytest.mark.longest
def test_a_programs_own_userfaultfd_and_time_namespace(guest):
    names = [name for name in ALL_SCENARIOS if name.startswith("alone_userfault_") and "moves" not in name]
    for name in [
        *names,
        "alone_confined_joins_a_time_namespace",
        "alone_confined_forks_with_no_descriptor_allowed",
    ]:
        result = guest.run(far(guest, scenario(name, 256, "static")), timeout=PATIENCE)
        assert (result.returncode, result.stdout) == (0, "passed\n"), str(result)
    result = guest.run(
        far(guest, scenario("alone_executes_into_a_time_namespace", 256, "static")), timeout=PATIENCE
    )
    assert result.stdout == "passed\n" or "another time namespace" in result.stderr, str(result)


def test_small_mappings_and_a_dynamic_program(guest):
    result = guest.run(far(guest, scenario("alone_small_mappings", 20), MIB), timeout=PATIENCE)
    assert result.stdout == "passed\n", str(result)


def test_the_library_pages_a_region_of_many_mappings(guest):
    name = "Library.PagesComeAndGoInRunsThatSpanManyMappings"
    suite = native.built("tests/library_test").resolve()
    result = guest.run([suite, f"--gtest_filter={name}"], timeout=PATIENCE)
    assert result.returncode == 0, str(result)
    assert f"OK ] {name}" in result.stdout


# The scenarios in which it matters that this kernel evicts in another way.
@pytest.mark.parametrize("way", ["threads", "signal"])
def test_the_librarys_regions_are_ordinary_memory(guest, way):
    names = ["registered_buffer", "direct_reads", "emptying", "mapping_over"]
    if way == "threads":
        names += ["unsignalled_child_has_a_copy", "mapping_splits_beside_evictions"]
    script = f'{ON_A_DISK} for name; do {regions.PROGRAM} "$name" {way}; done'
    result = guest.run(["unshare", "--mount", "sh", "-ec", script, "sh", *names], timeout=PATIENCE)
    assert (result.returncode, result.stdout) == (0, "passed\n" * len(names)), str(result)


@pytest.mark.parametrize("way", ["threads", "signal"])
def test_the_library_loses_no_read_from_9p(guest, way):
    result = guest.run([regions.PROGRAM, "direct_reads", way], timeout=PATIENCE)
    assert (result.returncode, result.stdout) == (0, "passed\n"), str(result)


def test_a_job_loses_no_read_from_9p_by_its_own_descriptor_or_an_inherited_one(guest):
    argv = far(guest, scenario("alone_plain_reads", 256, "static"), MIB)
    result = guest.run(["sh", "-ec", '"$@"; "$@" <plain', "sh", *argv], timeout=PATIENCE)
    assert (result.returncode, result.stdout) == (0, "passed\n" * 2), str(result)


def test_a_job_loses_no_read_from_9p_under_an_overlay(guest):
    argv = far(guest, scenario("alone_plain_reads", 256, "static"), MIB)
    script = """
modprobe overlay; mkdir top bottom merged; (cd bottom; "$@")
mount -t overlay -o lowerdir=top:bottom overlay merged; "$@" <merged/plain
"""
    result = guest.run(["unshare", "--mount", "sh", "-ec", script, "sh", *argv], timeout=PATIENCE)
    assert (result.returncode, result.stdout) == (0, "passed\n" * 2), str(result)


def test_a_job_loses_no_direct_read_from_a_disk(guest):
    argv = far(guest, scenario("alone_direct_io", 256, "static"))
    result = guest.run(
        ["unshare", "--mount", "sh", "-ec", f'{ON_A_DISK} "$@"', "sh", *argv], timeout=PATIENCE
    )
    assert (result.returncode, result.stdout) == (0, "passed\n"), str(result)


def test_a_held_page_stays_though_linuxs_own_swap_has_unmapped_it(guest):
    argv = far(guest, scenario("alone_spliced_pages_stay", 256, "static"), prefetch="none")
    script = f"""
modprobe brd rd_nr=1; mkswap /dev/ram0 >/dev/null; swapon /dev/ram0; trap 'swapoff /dev/ram0' EXIT
"$@"; for way in threads signal; do {regions.PROGRAM} alone_spliced_page_stays $way; done
"""
    result = guest.run(["sh", "-ec", script, "sh", *argv], timeout=PATIENCE)
    assert (result.returncode, result.stdout) == (0, "passed\n" * 3), str(result)


@pytest.mark.parametrize("pattern", ["/run/dumped", "|/bin/dd of=/run/dumped bs=1M conv=sparse"])
def test_a_core_is_whole_in_a_file_or_a_pipe(guest, pattern):
    settings = "/proc/sys/kernel/core"
    guest.shell(f"echo '{pattern}' >{settings}_pattern; echo 1 >{settings}_pipe_limit")
    argv = far(guest, scenario("alone_crash", 96, "static"))
    result = guest.run(["prlimit", "--core=unlimited", *argv], timeout=PATIENCE)
    guest.shell(f"echo core >{settings}_pattern; cp --sparse=always /run/dumped .; rm /run/dumped")
    assert (result.returncode, result.stderr.replace(NO_RAM_SAVED, "")) == (128 + signal.SIGSEGV, ""), str(
        result
    )
    with (guest.shared / "dumped").open("rb") as file, cores.mapped(file) as core:
        assert cores.held(core, result.stdout, 96) == {"plain", "closed"}


def test_a_limit_of_0_gives_a_handler_no_memory_of_a_process_without_an_agent(guest):
    settings = "/proc/sys/kernel/core"
    guest.shell(f"echo '|/bin/dd of=/run/small' >{settings}_pattern; echo 1 >{settings}_pipe_limit")
    argv = far(guest, ["sh", "-c", "word=$((12345 * 54321)); kill -ABRT $$"], 64 * MIB)
    found = []
    for limit in ("unlimited", "0"):
        guest.run(["prlimit", f"--core={limit}", *argv], timeout=PATIENCE)
        guest.shell("cat /run/small >small; rm /run/small")
        found.append(b"%d" % (12345 * 54321) in (guest.shared / "small").read_bytes())
    guest.shell(f"echo core >{settings}_pattern")
    assert found == [True, False]


def test_a_limit_of_0_copies_nothing_and_gives_a_handler_no_core(guest):
    settings = "/proc/sys/kernel/core"
    guest.shell(f"echo '|/bin/dd of=/run/unwanted' >{settings}_pattern; echo 1 >{settings}_pipe_limit")
    argv = far(guest, scenario("alone_abort", 512, "static"), prefetch="none")
    result = guest.run(["prlimit", "--core=0", *argv], timeout=PATIENCE)
    assert "unwanted" not in guest.shell(f"echo core >{settings}_pattern; ls /run")
    assert (result.returncode, result.stderr.replace(NO_RAM_SAVED, "")) == (128 + signal.SIGABRT, ""), str(
        result
    )
    assert json.loads((guest.shared / "stats").read_text())["fetches"] < 128


def test_the_program_stops_with_the_supervisor(guest):
    with guest.start(far(guest, scenario("alone_endless", 256, "static"))) as job:
        program = job.wait_for_output(r"(\d+)\n", PATIENCE)[1]
        guest.shell(f"kill -{signal.SIGKILL:d} $(cut -d' ' -f4 /proc/{program}/stat)")
        assert job.wait(PATIENCE) == STOPPED
        assert (
            job.stderr.replace(NO_RAM_SAVED, "")
            == "farseal: the supervisor was killed (Killed), so the program was stopped\n"
        )


@pytest.mark.longest
def test_the_program_stops_with_its_memory_node_on_huge_pages(guest):
    guest.shell("echo 8 >/proc/sys/vm/nr_hugepages")
    command = [native.built("bin/farseal").resolve(), "memnode", "--listen=tcp://127.0.0.1:0", "--size=8M"]
    with guest.start(command) as node:
        url = node.wait_for_output(r"listening on (\S+) with 8 MiB of huge pages", PATIENCE)[1]
        with guest.start(
            far(guest, scenario("alone_endless", 256, "static"), memnodes=(url,), timeout_ns=5 * 10**9)
        ) as job:
            job.wait_for_output(r"\d+\n", PATIENCE)
            node.kill()
            assert job.wait(PATIENCE) == STOPPED
            assert all(line.startswith("farseal: ") for line in job.stderr.splitlines())
            assert url in job.stderr.splitlines()[-1]


@pytest.mark.longest
def test_huge_pages_count_once_as_outside_the_cap(guest):
    guest.shell("echo 12 >/proc/sys/vm/nr_hugepages")
    script = f'(echo huge {20 * MIB}; echo children 2; until [ -e enough ]; do sleep 1; done) | "$@"'
    with guest.start(["sh", "-c", script, "sh", *far(guest, list(map(str, MEMORY_KINDS)), 16 * MIB)]) as job:
        job.wait_for_output(r"done\ndone\n", PATIENCE)
        wait_until(lambda: "MiB of hugetlb pages" in job.stderr, PATIENCE)
        guest.shell("sleep 10; touch enough")
        assert job.wait(PATIENCE) == 0
    assert json.loads((guest.shared / "stats").read_text())["outside_hugetlb_bytes"] == 20 * MIB


def test_missing_privilege_is_refused(guest):
    result = guest.run(
        ["setpriv", "--bounding-set=-sys_ptrace", *far(guest, ["echo", "unpaged"])], timeout=PATIENCE
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert "CAP_SYS_PTRACE" in result.stderr
