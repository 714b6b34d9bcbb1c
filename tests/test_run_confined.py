"""Under `farseal run`, a program that restricts itself, changes its namespaces or has a userfaultfd of its
own works, or is told why not."""

import os
import subprocess

import pytest

from farseal.commands.run import supervisor_command
from farseal.paging import Paging
from farseal.units import MIB
from helpers import STOPPED
from running import ALL_SCENARIOS, LINUX_VERSION, NO_RAM_SAVED, command, needs_move, needs_privilege, scenario

pytestmark = needs_privilege

needs_root = pytest.mark.skipif(
    os.geteuid() != 0, reason="only root has CAP_SYS_ADMIN, and can drop it for good"
)
WITHOUT_ADMIN = ["setpriv", "--bounding-set=-sys_admin"] if os.geteuid() == 0 else []
CALLS = {
    "ioctl": 16,
    "madvise": 28,
    "socketpair": 53,
    "clone": 56,
    "chdir": 80,
    "setsid": 112,
    "seccomp": 317,
}
CALLS |= {"userfaultfd": 323, "close_range": 436}


def far(name, prefix=(), **variables):
    argv = [*prefix, *supervisor_command(Paging(local_bytes=MIB), scenario(name, 768, "static"))]
    result = subprocess.run(argv, env=os.environ | variables, capture_output=True, text=True, timeout=60)
    if result.stdout.startswith("refused"):
        pytest.skip(result.stdout)
    result.stderr = result.stderr.replace(NO_RAM_SAVED, "", 1)
    return result


def behind_filter(what, call, kills, prefix=()):
    return far(
        f"alone_{what}_behind_a_filter",
        prefix,
        FORBIDDEN=str(CALLS[call]),
        **({"KILLS": "1"} if kills else {}),
    )


def outcome(result):
    return result.returncode, result.stdout, result.stderr.replace(NO_RAM_SAVED, "")


@pytest.mark.parametrize("name", [name for name in ALL_SCENARIOS if name.startswith("alone_confined_")])
def test_a_confined_program_works(name):
    needs_admin = "namespace" in name
    assert outcome(far(name, () if needs_admin else WITHOUT_ADMIN)) == (0, "passed\n", "")


@pytest.mark.parametrize("name", [name for name in ALL_SCENARIOS if name.startswith("alone_userfault_")])
def test_a_programs_own_userfaultfd_works_as_on_linux(name):
    result = far(name)
    assert (result.returncode, result.stdout) == (0, "passed\n"), result.stderr
    assert ("stays local" in result.stderr) == ("shared" not in name)
    assert subprocess.check_output(scenario(name, 768), text=True) == "passed\n"


def test_a_registration_is_refused_where_the_missing_pages_are_not_known():
    result = far("alone_registers_zeros_that_are_older")
    assert result.stdout == 2 * "Device or resource busy\n" + "passed\n"
    assert "cannot tell which of them it has touched" in result.stderr
    assert far("alone_registers_older_zeros_that_have_moved").stdout == "passed\n"


def test_fork_events_are_refused_by_name():
    result = far("alone_asks_for_fork_events")
    assert result.stdout == "Operation not permitted\npassed\n"
    assert "UFFD_FEATURE_EVENT_FORK" in result.stderr


def test_an_exec_into_a_time_namespace():
    result = far("alone_executes_into_a_time_namespace")
    if LINUX_VERSION < (6, 2):
        assert result.returncode == STOPPED
        assert "another time namespace" in result.stderr
    else:
        assert outcome(result) == (0, "passed\n", "")


def test_no_agent_becomes_the_init_of_a_pid_namespace():
    result = far("alone_joins_a_time_namespace_before_its_pid_namespace_has_an_init")
    assert result.stdout == "Too many users\npassed\n"
    assert "CLONE_NEWPID" in result.stderr


@needs_root
def test_nsenter_joins_every_namespace():
    inside = "echo; read line"
    unshare = ["unshare", "--time", "--boottime=1000000000", "--pid", "--mount-proc", "--kill-child"]
    with subprocess.Popen(
        [*unshare, "sh", "-c", inside], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        if not holder.stdout.readline():
            pytest.skip("this machine allows no time namespace")
        with open(f"/proc/{holder.pid}/task/{holder.pid}/children") as children:
            argv = command("--", "nsenter", "--all", "--target", int(children.read()), "cat", "/proc/uptime")
        assert float(subprocess.check_output(argv, timeout=60).split()[0]) > 1e9


@needs_root
@pytest.mark.parametrize(
    ("what", "call"),
    [("forks", call) for call in ("socketpair", "chdir", "seccomp", "close_range")]
    + [("executes", call) for call in ("clone", "userfaultfd")],
)
def test_with_cap_sys_admin_a_filter_does_not_hinder_the_agents_start(what, call):
    with open("/proc/self/status") as status:
        if "Seccomp:\t0" not in status.read():
            pytest.skip("a process with a seccomp filter cannot suspend another's")
    assert outcome(behind_filter(what, call, kills=True)) == (0, "passed\n", "")


@pytest.mark.parametrize(
    ("what", "call", "kills"),
    [
        ("forks", "socketpair", True),
        ("forks", "setsid", True),
        ("forks", "seccomp", False),
        ("forks", "close_range", False),
        ("executes", "clone", True),
        ("executes", "clone", False),
        ("forks", "madvise", False),
        pytest.param("forks", "ioctl", False, marks=needs_move),
    ],
)
def test_without_it_the_forbidden_call_is_named(what, call, kills):
    result = behind_filter(what, call, kills, WITHOUT_ADMIN)
    assert result.returncode != 0
    assert result.stdout == ""
    assert f"a seccomp filter forbids {call}," in result.stderr


def test_a_filter_that_kills_for_an_eviction_is_named():
    result = behind_filter("forks", "madvise", kills=True)
    assert result.returncode == STOPPED
    assert "a seccomp filter forbids madvise," in result.stderr


@needs_root
def test_a_container_that_drops_privilege_is_told_of_the_device():
    if (
        not os.path.exists("/dev/userfaultfd")
        or subprocess.run(["unshare", "-m", "true"], check=False).returncode
    ):
        pytest.skip("this machine has no /dev/userfaultfd, or allows no mount namespace")

    def in_container(devices):
        script = f"""
mount -t tmpfs dev /mnt; for name in {devices}; do touch /mnt/$name; mount --bind /dev/$name /mnt/$name; done
mount --move /mnt /dev; exec "$@"
"""
        argv = command("--", "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "id", "-u")
        return subprocess.run(
            ["unshare", "-m", "sh", "-ec", script, "sh", *argv], capture_output=True, text=True, timeout=60
        )

    refused = in_container("null zero urandom")
    assert (refused.returncode, refused.stdout) == (STOPPED, "")
    assert "--device /dev/userfaultfd" in refused.stderr
    assert in_container("null zero urandom userfaultfd").stdout == "65534\n"
