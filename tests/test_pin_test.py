"""When moved pages are tested for pins, and what becomes of a program that may not make the test."""

import os
import subprocess
from pathlib import Path

import pytest

import regions
from helpers import STOPPED
from running import (
    ALWAYS_TEST,
    LINUX_VERSION,
    NO_RAM_SAVED,
    OLD_WAY,
    command,
    denying,
    needs_move,
    needs_privilege,
    scenario,
)

pytestmark = needs_privilege

MBIND = 237
REFUSAL = "Allow mbind and get_mempolicy"

needs_a_plain_machine = pytest.mark.skipif(
    LINUX_VERSION < (6, 12)
    or Path("/proc/net/tls_stat").exists()
    or subprocess.call(["unshare", "--mount", "true"]) != 0,
    reason="imitating a machine that needs no test takes a mount namespace, Linux 6.12 and no kernel TLS",
)

# What the pager reads of a machine with two disks and Btrfs.
PLAIN_MACHINE = """
mount -t tmpfs plain /sys; cd /sys
mkdir -p kernel module/ext4 class/bdi/8:0 class/bdi/259:10 class/bdi/btrfs-1
echo 7 >kernel/uevent_seqnum; echo 512 >tainted; mount --bind tainted /proc/sys/kernel/tainted
"""

HOLDERS = {
    "nfs_or_fuse": "mkdir class/bdi/0:53",
    "fuse_on_a_disk": "mkdir class/bdi/8:1-fuseblk",
    "ceph": "mkdir class/bdi/ceph-1",
    "among_many_disks": "mkdir $(seq -f class/bdi/7:%g 150) class/bdi/0:9 $(seq -f class/bdi/9:%g 150)",
    "ublk": "mkdir module/ublk_drv",
    "out_of_tree_driver": "echo 4608 >tainted",
    "hidden_devices": "rm -r class",
    "hidden_events": "rm -r kernel",
}


def run(argv, env=None):
    environment = {**os.environ, **(env or {})}
    result = subprocess.run(argv, env=environment, capture_output=True, text=True, timeout=100)
    result.stderr = result.stderr.replace(NO_RAM_SAVED, "")
    return result


def on_a_machine(change, argv):
    return run(["unshare", "--mount", "sh", "-ec", f'{PLAIN_MACHINE} {change}; exec "$@"', "sh", *argv])


def job(name, *before):
    # The program's own faults, as it counts its local pages, would prefetch some of the others.
    words = command("--local", "512K", "--prefetch", "none", "--", *before, *scenario(name, 1024))
    return [os.path.abspath(words[0]), *words[1:]]


def assert_passed(result):
    assert (result.returncode, result.stdout, result.stderr) == (0, "passed\n", "")


@needs_a_plain_machine
@pytest.mark.parametrize("holder", HOLDERS)
def test_a_held_page_stays_on_a_machine_that_may_write_to_it(holder):
    assert_passed(on_a_machine(HOLDERS[holder], job("alone_spliced_pages_stay")))
    assert_passed(on_a_machine(HOLDERS[holder], [regions.PROGRAM, "alone_spliced_page_stays", "threads"]))


@needs_a_plain_machine
def test_a_file_system_that_is_mounted_later_counts_too():
    mounting = '"$0" a_pinned_page_keeps_what_the_kernel_writes "$2" >/dev/null\n'
    mounting += 'mkdir class/bdi/0:53; echo 8 >kernel/uevent_seqnum; "$0" "$@"'
    assert_passed(on_a_machine(":", job("alone_spliced_pages_stay", "sh", "-ec", mounting)))


@needs_a_plain_machine
def test_a_plain_machine_needs_no_mbind_and_keeps_read_only_pages_without_it():
    name = "a_pinned_page_that_became_read_only_does_too"
    assert_passed(on_a_machine(":", [*denying(MBIND), *job(name)]))
    for way in ("threads", "signal"):
        assert_passed(on_a_machine(":", [regions.PROGRAM, "alone_read_only_pages_stay_without_mbind", way]))


@pytest.mark.parametrize(
    "env", [OLD_WAY, pytest.param(ALWAYS_TEST, marks=needs_move)], ids=["copied", "moved"]
)
def test_a_job_that_may_not_make_the_test_is_refused_or_stopped(env):
    name = "threads_race_on_the_same_pages"
    at_the_start = run([*denying(MBIND), *job(name)], env)
    assert (at_the_start.returncode, REFUSAL in at_the_start.stderr) == (1, True)
    later = run(job(name, *denying(MBIND)), env)
    assert (later.returncode, REFUSAL in later.stderr) == (STOPPED, True)
    assert_passed(run([*denying(MBIND), *job(name)], env | {"FARSEAL_PIN_TEST": "never"}))


def test_where_pages_are_copied_none_is_huge_and_each_keeps_its_memory_policy():
    name = "alone_no_huge_pages_and_own_policies"
    assert_passed(run(job(name), OLD_WAY))
    assert_passed(run([regions.PROGRAM, name, "threads"], OLD_WAY))


def test_before_linux_5_19_a_held_page_is_never_protected_and_then_given_back():
    older = ["setarch", "--uname-2.6"]
    assert_passed(run([*older, *job("alone_spliced_pages_stay")], OLD_WAY))
    assert_passed(run([*older, regions.PROGRAM, "alone_spliced_page_stays", "threads"], OLD_WAY))
    late = run(
        [*older, regions.PROGRAM, "stopped_by_a_holder_that_comes_after_protection", "signal"], OLD_WAY
    )
    assert (late.returncode, "safe only from Linux 5.19" in late.stderr) == (STOPPED, True)


def test_a_wrong_setting_is_refused():
    result = run(command("--", "true"), {"FARSEAL_PIN_TEST": "off"})
    message = "farseal: FARSEAL_PIN_TEST must be auto, always or never, not 'off'\n"
    assert (result.returncode, result.stderr) == (1, message)
