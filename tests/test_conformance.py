"""tests/programs/conformance. Linux is the oracle: a behaviour that fails on the host is a wrong check."""

import os
import subprocess

import pytest

from helpers import program, run_farseal

pytestmark = pytest.mark.alone

LINKINGS = ("dynamic", "static")
GROUPS = ("files", "mappings", "signals", "timers", "polling", "sockets", "threads", "process")

# The only behaviours that may be skipped.
NEED_SHARED_LIBRARIES = {"process.loading_a_library", "sockets.numeric_lookup"}
NEED_THE_FILE_SYSTEMS_HELP = {"files.tmpfile"}


def on_host(linking, *arguments, **options):
    command = [program(f"conformance-{linking}"), *arguments]
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, timeout=120, check=False, **options
    )


def behaviours(group=None):
    names = on_host("static", "--list").stdout.decode().split()
    return [name for name in names if group is None or name.startswith(f"{group}.")]


def assert_conforms(result, linking, names):
    """`result` is of a run of these behaviours, on any host."""
    output = result.stdout.decode()
    assert result.returncode == 0, output + result.stderr.decode()
    verdicts = [line.partition(":")[0].split() for line in output.splitlines()]
    assert [name for _, name in verdicts] == names
    excused = NEED_THE_FILE_SYSTEMS_HELP | (NEED_SHARED_LIBRARIES if linking == "static" else set())
    assert {name for verdict, name in verdicts if verdict != "ok"} <= excused, output


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize("linking", LINKINGS)
def test_linux_conforms(linking, group, tmp_path):
    result = on_host(linking, group, env={**os.environ, "TMPDIR": str(tmp_path)})
    assert_conforms(result, linking, behaviours(group))
    assert not list(tmp_path.iterdir())


def in_guest(linking, names, *options):
    return run_farseal("boot", *options, "--", program(f"conformance-{linking}"), *names)


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize(("linking", "cpus"), [("dynamic", 1), ("static", 2)])
def test_the_unikernel_conforms(linking, cpus, group):
    result = in_guest(linking, [group], "--local", "2M", "--cpus", cpus)
    assert_conforms(result, linking, behaviours(group))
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
