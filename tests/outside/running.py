"""Runs a suite's tests on Linux or in the guest, and goes on past one that crashes or hangs."""

import os
import re
import select
import subprocess
from dataclasses import dataclass

from farseal import child, native
from helpers import program

_LONGEST_SILENCE_SECONDS = 60
_EVENT = re.compile(r"(?:=== (RUN|CONT|NAME) +|--- (PASS|FAIL|SKIP): )(\S+)")


@dataclass
class Outcome:
    verdict: str = "UNFINISHED"
    output: str = ""


def on_linux(suite, argv):
    """As root of namespaces of its own, with only a loopback and a /tmp, and unable to start a process."""
    setup = 'ip link set lo up && mount -t tmpfs none "$0" && exec env -i TMPDIR="$0" "$@"'
    alone = ["unshare", "--map-root-user", "--net", "--mount", "--uts", "--ipc"]
    return [*alone, "sh", "-c", setup, "/var/tmp", program("one_process"), *argv]


def in_guest(suite, argv):
    files = [word for path in suite.files for word in ("--file", f"{path}:{path}:scratch")]
    return [
        native.built("bin/farseal"),
        "boot",
        "--local",
        "256M",
        "--cwd",
        suite.folder,
        *files,
        "--",
        *argv,
    ]


def _output_of(argv, folder):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    output = b""
    with child.start(list(map(str, argv)), cwd=folder, **streams) as process:
        try:
            while select.select([process.stdout], [], [], _LONGEST_SILENCE_SECONDS)[0]:
                if not (more := os.read(process.stdout.fileno(), 1 << 16)):
                    break
                output += more
            else:
                output += b"\n(it hung)\n"
        finally:
            process.kill()
    return output.decode(errors="replace")


def tests_of(suite):
    return subprocess.check_output(on_linux(suite, suite.listing()), cwd=suite.folder, text=True).split()


def run(suite, host, tests):
    """Gives each test's outcome. A test that was running when its process ended has failed."""
    outcomes = {}
    while left := [test for test in tests if test not in outcomes]:
        output = _output_of(host(suite, suite.command(left)), suite.folder)
        seen, running = {test: Outcome() for test in left}, None
        for line in output.splitlines(keepends=True):
            event = _EVENT.search(line)
            if event and (test := event[3].partition("/")[0]) in seen:
                running = seen[test]
                if event[2] and test == event[3]:
                    running.verdict = event[2]
            if running:
                running.output += line
        if running is None:  # as when a class's set-up skips all its tests
            return outcomes | dict.fromkeys(left, Outcome("NOT RUN", output))
        if running.verdict == "UNFINISHED":
            running.verdict = "FAIL"
        outcomes |= {test: outcome for test, outcome in seen.items() if outcome.verdict != "UNFINISHED"}
    return outcomes
