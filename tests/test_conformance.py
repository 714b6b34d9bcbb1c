"""tests/programs/conformance. Linux is the oracle: a behaviour that fails on the host is a wrong check."""

import os
import subprocess

import pytest

from helpers import program, run_farseal

pytestmark = pytest.mark.alone

LINKINGS = ("dynamic", "static")
# The groups that share a run.
RUNS = (
    "files",
    "pipes inotify",
    "mappings memory",
    "signals",
    "timers",
    "polling",
    "sockets",
    "threads",
    "process proc privileges refusals",
)
GROUPS = [group for run in RUNS for group in run.split()]

# The only behaviours that may be skipped.
NEED_SHARED_LIBRARIES = {"process.loading_a_library", "sockets.numeric_lookup"}
NEED_THE_HOSTS_HELP = (
    "files.tmpfile",
    "files.modes_without_following",
    "files.extended_attributes",
    "sockets.ipv6_",
    "privileges.as_root_",
)


def on_host(linking, *arguments, **options):
    command = [program(f"conformance-{linking}"), *arguments]
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, timeout=120, check=False, **options
    )


def behaviours(groups=None):
    names = on_host("static", "--list").stdout.decode().split()
    if groups is None:
        return names
    return [name for group in groups.split() for name in names if name.startswith(f"{group}.")]


def assert_conforms(result, linking, names, excused=()):
    """`result` is of a run of these behaviours. Those whose names start as `excused` may be skipped."""
    output = result.stdout.decode()
    assert result.returncode == 0, output + result.stderr.decode()
    verdicts = [line.partition(":")[0].split() for line in output.splitlines()]
    assert [name for _, name in verdicts] == names
    skipped = {name for verdict, name in verdicts if verdict != "ok" and not name.startswith(excused)}
    assert skipped <= (NEED_SHARED_LIBRARIES if linking == "static" else set()), output


@pytest.mark.parametrize("groups", RUNS)
@pytest.mark.parametrize("linking", LINKINGS)
def test_linux_conforms(linking, groups, tmp_path):
    result = on_host(linking, *groups.split(), env={**os.environ, "TMPDIR": str(tmp_path)})
    assert_conforms(result, linking, behaviours(groups), NEED_THE_HOSTS_HELP)
    assert not list(tmp_path.iterdir())


def in_guest(linking, names, *options):
    return run_farseal("boot", *options, "--", program(f"conformance-{linking}"), *names)


@pytest.mark.parametrize("groups", RUNS)
@pytest.mark.parametrize(("linking", "cpus"), [("dynamic", 1), ("static", 2)])
def test_the_unikernel_conforms(linking, cpus, groups):
    result = in_guest(linking, groups.split(), "--local", "2M", "--cpus", cpus)
    assert_conforms(result, linking, behaviours(groups))
    assert result.stderr == b""


@pytest.mark.long
@pytest.mark.parametrize(
    "options",
    [
        "--local 256K --cpus 4 --nic virtio",
        "--local 256K --fetch busy --nic e1000e",
        "--local 1M --cpus 3 --link-delay 50us --prefetch none",
    ],
)
@pytest.mark.longest
def test_the_unikernel_conforms_under_pressure(options):
    names = behaviours()
    assert_conforms(in_guest("dynamic", names, *options.split()), "dynamic", names)


def test_every_behaviour_is_in_one_group():
    names = behaviours()
    assert len(set(names)) == len(names)
    assert {name.partition(".")[0] for name in names} == set(GROUPS)


def test_behaviours_run_in_the_order_given_across_an_execve():
    names = ["timers.alarm", "process.execve", "files.offsets"]
    assert_conforms(on_host("dynamic", *names), "dynamic", names)


def test_an_unknown_name_runs_nothing():
    result = on_host("static", "files", "file")
    assert (result.returncode, result.stdout) == (2, b"")
    assert b"'file'" in result.stderr


def test_a_failed_check_names_its_behaviour(tmp_path):
    result = on_host("static", "files.offsets", env={"TMPDIR": str(tmp_path / "missing")})
    assert (result.returncode, result.stdout) == (1, b"")
    assert b"files.offsets failed: mkdtemp" in result.stderr
