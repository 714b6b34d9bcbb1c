"""Runs the suites, or those that are named, and fails unless the unikernel does as well as it should."""

import sys
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

from farseal import native
from farseal.files.toml_file import tomllib
from outside import running, suites

LEAST_SHARE = 0.98
CAUSES = tomllib.loads(Path(__file__).with_name("causes.toml").read_text())["failure"]


def cause_of(test):
    return next((each["cause"] for each in CAUSES if any(fnmatchcase(test, p) for p in each["tests"])), None)


def compare(name):
    """Gives the number of tests that pass on Linux, and the outcomes of those that then fail in the guest."""
    with tempfile.TemporaryDirectory() as scratch:
        suite = suites.suite_called(name, Path(scratch))
        tests = running.tests_of(suite)
        on_linux = running.run(suite, running.on_linux, tests)
        wanted = [test for test in tests if on_linux[test].verdict == "PASS"]
        if not wanted:
            sys.exit(f"none of {name}'s {len(tests)} tests passes on Linux: {[*on_linux.values()][:1]}")
        in_guest = running.run(suite, running.in_guest, wanted)
    failures = {test: outcome for test, outcome in in_guest.items() if outcome.verdict != "PASS"}
    print(f"{name:24} {len(tests):5} {len(wanted):8} {len(wanted) - len(failures):8}", flush=True)
    return len(wanted), failures


def main(names):
    if unknown := set(names) - set(suites.NAMES):
        sys.exit(f"there is no suite {', '.join(unknown)}. The suites are: {' '.join(suites.NAMES)}")
    logs = native.built("bin/farseal").parents[1] / "outside"
    logs.mkdir(exist_ok=True)
    print(f"{'suite':24} tests on Linux in guest")
    total, failed = 0, []
    for name in names or suites.NAMES:
        count, failures = compare(name)
        (logs / f"{name}.log").write_text("".join(f"#### {t}\n{o.output}\n" for t, o in failures.items()))
        total += count
        failed += [f"{name}:{test.removeprefix('test.').split('.', 1)[-1]}" for test in failures]
    for test in failed:
        print(f"{test}: {cause_of(test) or 'NO KNOWN CAUSE'}")
    share = 1 - len(failed) / total
    print(
        f"{total - len(failed)} of {total} pass in the guest ({share:.1%}). The others' output is in {logs}"
    )
    if not all(map(cause_of, failed)):
        sys.exit("a test failed that tests/outside/causes.toml does not list")
    if not names and share < LEAST_SHARE:
        sys.exit(f"fewer than {LEAST_SHARE:.0%} pass")


main(sys.argv[1:])
