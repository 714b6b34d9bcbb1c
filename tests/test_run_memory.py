"""Under `farseal run`, a program's memory behaves as on Linux."""

import errno
import os
import shutil
import subprocess
import sys
import tempfile

import pytest

from farseal.commands.run import supervisor_command
from farseal.paging import Paging
from farseal.units import KIB, MIB
from helpers import PAGE, SLOT, STOPPED
from memnodes import nodes
from running import (
    ALWAYS_TEST,
    NO_RAM_SAVED,
    OLD_WAY,
    SCENARIOS,
    needs_move,
    needs_privilege,
    run_far,
    scenario,
)


def assert_passed(result, local):
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.endswith("passed\n")
    assert result.stats["fetches"] > 0
    assert result.stats["peak_local_bytes"] <= local
    assert result.stats["local_bytes"] == result.stats["remote_bytes"] == 0


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_scenario_holds_on_plain_linux(name):
    assert subprocess.check_output(scenario(name, 256), text=True).endswith("passed\n")


@needs_privilege
@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize(
    ("local", "linking", "env"),
    [
        (256 * KIB, "dynamic", {}),
        (3 * MIB, "static", {}),
        (4 * MIB, "static", {}),
        (512 * KIB, "dynamic", OLD_WAY),
        pytest.param(512 * KIB, "dynamic", ALWAYS_TEST, marks=needs_move),
        pytest.param(256 * KIB, "dynamic", {"AFTER_IO_URING": "1"}, marks=needs_move),
    ],
    ids=["smallest", "static", "with_workers", "without_move", "with_pin_test", "after_io_uring"],
)
def test_the_scenario_holds_in_far_memory(name, local, linking, env, tmp_path):
    pages = 4 * max(local, MIB) // PAGE if linking == "dynamic" else 2048 * (local // (2 * MIB))
    assert_passed(run_far(scenario(name, pages, linking), tmp_path, env, local_bytes=local), local)


@needs_privilege
@pytest.mark.parametrize(
    "paging",
    [
        {"crypto": "rnic"},
        {"cipher": "aes-gcm", "fetch": "busy"},
        {"link_delay_ns": 20_000, "prefetch": "none"},
    ],
    ids=str,
)
def test_other_options(paging, tmp_path):
    argv = scenario("forks_while_other_threads_allocate", 1024)
    assert_passed(run_far(argv, tmp_path, local_bytes=MIB, **paging), MIB)


@needs_privilege
@pytest.mark.parametrize("name", ["each_side_of_a_fork_has_its_own_data", "random_calls_agree_with_a_model"])
def test_over_tcp(name, tmp_path):
    with nodes(2) as group:
        urls = tuple(node.url for node in group)
        assert_passed(
            run_far(scenario(name, 1024), tmp_path, local_bytes=MIB, memnodes=urls, replicas=2), MIB
        )
        assert all(node.metric("tenant_written_bytes_total") > MIB for node in group)


@needs_privilege
@pytest.mark.long
def test_100_000_small_mappings(tmp_path):
    result = run_far(scenario("alone_small_mappings", 1000), tmp_path, local_bytes=16 * MIB)
    assert_passed(result, 16 * MIB)
    assert result.stats["metadata_bytes"] < 100_000 * PAGE // 100


@needs_privilege
@pytest.mark.parametrize("env", [{}, OLD_WAY], ids=["moved", "copied"])
def test_direct_io_is_not_disturbed_by_eviction(env, tmp_path):
    result = run_far(scenario("alone_direct_io", 512), tmp_path, env, local_bytes=256 * KIB)
    if result.stdout.startswith("refused"):
        pytest.skip("the temporary folder's file system has no O_DIRECT")
    assert_passed(result, 256 * KIB)


@needs_privilege
@pytest.mark.parametrize(
    "env",
    [
        pytest.param(OLD_WAY, id="copied"),
        pytest.param(ALWAYS_TEST, id="moved", marks=needs_move),
        pytest.param(ALWAYS_TEST | {"AFTER_IO_URING": "1"}, id="after_io_uring", marks=needs_move),
    ],
)
def test_a_page_stays_while_the_kernel_holds_it_without_a_pin(env, tmp_path):
    argv = scenario("alone_spliced_pages_stay", 1024)
    result = run_far(argv, tmp_path, env, local_bytes=512 * KIB, prefetch="none")  # it counts its local pages
    assert_passed(result, 512 * KIB)


def python(source):
    return [sys.executable, "-S", "-c", source]


@needs_privilege
def test_the_kernel_agrees_that_the_cap_holds(tmp_path):
    source = """
import re
anonymous = lambda: int(re.search(r"Anonymous: *(\\d+)", open("/proc/self/smaps_rollup").read())[1])
data = [bytes([number]) * (1 << 20) for number in range(1, 101)]
assert all(each.count(each[0]) == 1 << 20 for each in data)
print(anonymous())
"""
    result = run_far(python(source), tmp_path, local_bytes=8 * MIB)
    assert 4 * MIB < int(result.stdout) * KIB < 11 * MIB  # its stack and its libraries' data are local


@needs_privilege
@pytest.mark.parametrize(
    "release", ["region.close()", "region.madvise(4)", "region.madvise(8)", "region.resize(1)"]
)
def test_remote_space_is_given_back(release, tmp_path):
    source = f"""
import mmap
kept = []
for _ in range(6):
    kept.append(region := mmap.mmap(-1, 16 << 20, mmap.MAP_PRIVATE))
    region[::4096] = b"x" * 4096
    {release}
"""
    assert run_far(python(source), tmp_path, local_bytes=2 * MIB, memnode_bytes=28 * MIB).returncode == 0
    result = run_far(
        python(source.replace(release, "")), tmp_path, local_bytes=2 * MIB, memnode_bytes=28 * MIB
    )
    assert result.returncode == STOPPED
    assert "is full" in result.stderr


@needs_privilege
def test_tables_are_reused_by_later_processes(tmp_path):
    def metadata(count):
        loop = ["sh", "-c", f"for each in $(seq {count}); do /bin/true; done"]
        return run_far(loop, tmp_path, local_bytes=64 * MIB).stats["metadata_bytes"]

    assert metadata(60) < 1.5 * metadata(3)


@needs_privilege
def test_both_sides_of_a_fork_seal_the_same_page_differently(tmp_path):
    source = """
import mmap, os, shutil
def push_out():
    with mmap.mmap(-1, 8 << 20, mmap.MAP_PRIVATE) as other:
        other[::4096] = b"x" * 2048
region = mmap.mmap(-1, 4 << 20, mmap.MAP_PRIVATE)
region[::4096] = b"a" * 1024
push_out()
child = os.fork()
region[::4096] = b"b" * 1024
push_out()
if child:
    os.waitpid(child, os.WUNTRACED)
    shutil.copy("pool", "snapshot")
    os.kill(child, 9)
else:
    os.kill(os.getpid(), 19)
"""
    options = {"local_bytes": MIB, "backing": tmp_path / "pool", "memnode_bytes": 48 * MIB}
    assert run_far(python(source), tmp_path, **options).returncode == 0
    pool = (tmp_path / "snapshot").read_bytes()
    starts = [block for at in range(0, len(pool) - SLOT, SLOT) if any(block := pool[at : at + 16])]
    assert len(set(starts)) == len(starts) > 2048


@needs_privilege
@needs_move
def test_the_kernel_holding_every_local_page_stops_the_program(tmp_path):
    result = run_far(
        scenario("alone_registered_buffer", 256), tmp_path, local_bytes=256 * KIB, timeout_ns=10**9
    )
    if result.stdout.startswith("refused"):
        pytest.skip("this kernel has no io_uring for us")
    assert (result.returncode, "the kernel holds them all" in result.stderr) == (STOPPED, True)


@needs_privilege
@pytest.mark.parametrize(("asked", "used"), [("auto", ("vaes", "aesni", "gcrypt")), ("rnic", ("rnic",))])
def test_the_software_rnic_is_used_only_when_it_is_asked_for(asked, used, tmp_path):
    assert run_far(["true"], tmp_path, local_bytes=MIB, crypto=asked).stats["crypto"] in used


@needs_privilege
@needs_move
@pytest.mark.parametrize(
    "name",
    [
        "alone_io_uring_advice",
        "alone_io_uring_advice_races_with_eviction",
        "alone_advice_beside_a_polling_thread",
    ],
)
def test_advice_through_io_uring(name, tmp_path):
    plain = subprocess.check_output(scenario(name, 256), text=True)
    if plain == "refused\n":
        pytest.skip("this kernel has no io_uring for us")
    assert plain == "passed\n"
    assert_passed(run_far(scenario(name, 256), tmp_path, local_bytes=256 * KIB), 256 * KIB)


@needs_privilege
def test_process_madvise_does_as_much_as_on_linux(tmp_path):
    argv = scenario("process_madvise_on_itself", 256)
    assert run_far(argv, tmp_path, local_bytes=256 * KIB).stdout == subprocess.check_output(argv, text=True)


@needs_privilege
def test_memory_is_local_only_while_it_is_locked(tmp_path):
    # The program's own faults, as it counts the pages, would prefetch some of them.
    result = run_far(scenario("locks_come_and_go", 512), tmp_path, local_bytes=256 * KIB, prefetch="none")
    assert result.stdout.splitlines() == [
        "mlock: 16",
        "fork: 0",
        "munlock of half: 8",
        "munlockall: 0",
        "MAP_LOCKED and mremap: 16",
        "munlock up to a hole: 0",
        "a refused mlock: 0",
        "passed",
    ]


@needs_privilege
@pytest.mark.parametrize("pairs", [500, pytest.param(40_000, marks=pytest.mark.long)])
def test_locking_and_unlocking_leaves_one_mapping(pairs, tmp_path):
    assert_passed(run_far(scenario("alone_lock_pairs", pairs), tmp_path, local_bytes=MIB), MIB)


@needs_privilege
def test_a_thread_that_keeps_losing_its_page_has_it_held(tmp_path):
    argv = scenario("alone_reader_that_keeps_losing_its_page", 256)
    result = run_far(argv, tmp_path, local_bytes=256 * KIB, prefetch="none")  # which could bring it back
    assert (result.returncode, result.stderr) == (0, "")
    assert 0 < int(result.stdout.split()[0]) < 16  # which is every time


@needs_privilege
def test_every_threads_calls_are_served_in_turn(tmp_path):
    result = run_far(scenario("alone_every_thread_maps", 1), tmp_path, local_bytes=MIB)
    assert (result.returncode, result.stderr) == (0, "")
    assert int(result.stdout.split()[0]) < 20_000


@needs_privilege
def test_a_seccomp_listener_cannot_let_calls_past_the_filter(tmp_path):
    source = """
import ctypes, struct
allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
libc = ctypes.CDLL(None, use_errno=True)
print(libc.syscall(317, 1, 8, struct.pack("HP", 1, ctypes.addressof(allow))), ctypes.get_errno())
"""
    result = run_far(python(source), tmp_path, local_bytes=8 * MIB)
    assert result.stdout == f"-1 {errno.EBUSY}\n"
    assert "seccomp listener" in result.stderr


@needs_privilege
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_a_pagemap_that_cannot_be_corrected_cannot_be_opened(tmp_path):
    argv = ["setpriv", "--reuid=65534", "--inh-caps=-all", "head", "-c8", "/proc/self/pagemap"]
    result = run_far(argv, tmp_path, local_bytes=8 * MIB)
    if (
        result.returncode == 0
        and "NoNewPrivs:\t1" in run_far(["cat", "/proc/self/status"], tmp_path, local_bytes=MIB).stdout
    ):
        pytest.skip("with no_new_privs it can always be corrected")
    assert (result.stdout, "refused the program's pagemap" in result.stderr) == ("", True)


@needs_privilege
def test_pagemaps_may_be_opened_at_any_number_of_descriptors(tmp_path):
    assert_passed(run_far(scenario("alone_pagemap_at_many_numbers", 512), tmp_path, local_bytes=MIB), MIB)


def run_with_only_cap_sys_ptrace(name):
    if os.geteuid() != 0:
        pytest.skip("only root can become another user")
    argv = scenario(name, 256, "static")
    supervisor, *words = supervisor_command(Paging(local_bytes=256 * KIB), argv)
    user = ["setpriv", "--reuid=65534", "--inh-caps=-all,+sys_ptrace", "--ambient-caps=+sys_ptrace"]
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # the build may be closed to that user
        os.chmod(folder, 0o755)
        words[words.index(argv[0])] = shutil.copy(argv[0], folder)
        argv = [*user, shutil.copy(supervisor, folder), *words]
        return subprocess.run(argv, capture_output=True, text=True, timeout=200)


@needs_privilege
def test_cap_sys_ptrace_is_enough_for_the_descriptors_of_a_process_that_is_not_dumpable():
    result = run_with_only_cap_sys_ptrace("alone_pagemap_when_not_dumpable")
    assert (result.stdout, result.stderr) == ("passed\n", NO_RAM_SAVED)


@needs_privilege
def test_a_first_io_uring_after_the_privilege_has_gone_does_not_end_the_job():
    result = run_with_only_cap_sys_ptrace("alone_io_uring_without_privilege")
    assert result.stdout.endswith("passed\n"), result.stderr
    assert ("refused the program's io_uring" in result.stderr) == result.stdout.startswith("ENOSYS")


@needs_privilege
def test_mlockall_is_refused_aloud(tmp_path):
    result = run_far(
        python("import ctypes; print(ctypes.CDLL(None).mlockall(3))"), tmp_path, local_bytes=8 * MIB
    )
    assert result.stdout == "-1\n"
    assert "refused the program's mlockall" in result.stderr


@needs_privilege
@pytest.mark.skipif(
    not os.access("/dev/userfaultfd", os.W_OK) or os.geteuid(), reason="needs root, and Linux 6.1"
)
def test_a_program_that_drops_its_privilege_is_still_paged(tmp_path):
    script = "seq 300000 | sort -rn | head -1"
    argv = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "sh", "-c", script]
    result = run_far(argv, tmp_path, {"PATH": "/usr/bin:/bin"}, local_bytes=4 * MIB)
    assert result.stdout == "300000\n", result.stderr
    assert result.stats["fetches"] > 100
