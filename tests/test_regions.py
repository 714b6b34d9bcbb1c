"""A library's far region is ordinary memory, however its faults are served."""

import os
import subprocess
import tempfile

import pytest

from helpers import STOPPED
from regions import AMID_EVICTION, CASES, EVICTING, PROGRAM
from running import needs_privilege

pytestmark = pytest.mark.alone

OLD_WAY = {"FARSEAL_NO_UFFDIO_MOVE": "1"}


def run(words, environment=None):
    # pytest's own folders are closed to `nobody`.
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        return subprocess.run(
            [PROGRAM, *words],
            cwd=folder,
            env={**os.environ, **(environment or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=100,
        )


def run_or_skip(words, environment):
    result = run(words, environment)
    if result.stdout.startswith("skip: "):
        pytest.skip(result.stdout.splitlines()[0].removeprefix("skip: "))
    return result


def passes(words, environment=None):
    result = run_or_skip(words, environment)
    assert (result.returncode, result.stdout, result.stderr) == (0, "passed\n", "")


def stops(words, cause, environment=None):
    result = run_or_skip(words, environment)
    assert (result.returncode, result.stdout) == (STOPPED, "")
    assert result.stderr.startswith("farseal: ")
    assert cause in result.stderr


def parameters(cases):
    return [
        pytest.param(case, id="-".join(case), marks=[needs_privilege] * case[0].startswith("privileged_"))
        for case in cases
    ]


@pytest.mark.parametrize("case", parameters(CASES))
def test_scenario(case):
    passes(case)


@pytest.mark.parametrize("case", parameters(case for case in CASES if case[0].startswith(EVICTING)))
def test_scenario_as_before_linux_6_8(case):
    passes(case, OLD_WAY)


def test_a_program_with_one_thread_takes_its_own_faults_until_it_has_two():
    passes(["alone_takes_its_own_faults", "alone"])


@pytest.mark.parametrize("name", AMID_EVICTION)
def test_before_linux_6_8_a_transfer_in_the_middle_of_an_eviction_loses_nothing(name):
    passes([name, "signal"], OLD_WAY)


@pytest.mark.parametrize("way", ["threads", "signal"])
def test_before_linux_6_8_eviction_needs_one_of_two_calls(way):
    passes(["alone_without_vmsplice", way], OLD_WAY)
    passes(["alone_without_mbind", way], OLD_WAY)
    stops(["alone_without_either", way], "may use neither", OLD_WAY)


def test_a_thread_that_seldom_runs_loses_no_page_twice():
    passes(["alone_reader_among_writers", "threads"])


@pytest.mark.parametrize(
    ("name", "way", "cause"),
    [
        ("a_raw_move", "alone", "cannot be moved with mremap"),
        ("a_raw_drop", "signal-unchecked", "behind the pager's back"),
        ("closing_every_descriptor", "alone", "Farseal's descriptors"),
        ("closing_every_descriptor", "threads", "Farseal's descriptors"),
        ("closing_every_descriptor", "signal", "userfaultfd"),
        ("closing_every_descriptor_and_the_pager", "threads", "Farseal's descriptors"),
        ("a_call_from_a_far_stack", "threads", "whose stack is in a far region"),
        ("a_child_with_an_early_handler", "threads", "a handler of fork() touched"),
        ("a_child_that_was_denied_the_region", "threads", "MADV_DONTFORK"),
        ("a_child_whose_parent_has_closed", "threads", "the parent has since ended, closed its pager"),
        ("a_child_whose_parent_has_closed", "signal", "did not inherit it"),
        pytest.param(
            "locking_too_much", "threads", "raise local_bytes", marks=[pytest.mark.long, needs_privilege]
        ),
    ],
)
def test_what_cannot_work_stops_the_program(name, way, cause):
    stops([f"stopped_{'in' if 'child' in name else 'by'}_{name}", way], cause)


@pytest.mark.parametrize("environment", [None, OLD_WAY], ids=["now", "before_linux_6_8"])
@pytest.mark.parametrize(
    "name",
    [
        "unsignalled_emptying_by_a_raw_call",
        "unsignalled_emptying_by_io_uring",
        "stopped_by_a_raw_drop_beside_evictions",
        "stopped_by_a_raw_mapping_over",
        "stopped_by_a_raw_move",
    ],
)
def test_with_signals_a_call_that_goes_round_the_c_library_stops_the_program(name, environment):
    stops([name, "signal"], "by a raw system call or io_uring", environment)


def test_the_environment_chooses_the_way_unless_the_program_has():
    name = "unsignalled_emptying_by_a_raw_call"
    stops([name, "threads"], "by a raw system call", {"FARSEAL_FAULTS": "signal"})
    stops([name, "signal"], "by a raw system call", {"FARSEAL_FAULTS": "signal-unchecked"})
    passes([name, "threads"], {"FARSEAL_FAULTS": ""})
