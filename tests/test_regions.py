"""A library's far region is ordinary memory, however its faults are served."""

import os
import subprocess
import tempfile

import pytest

from helpers import STOPPED
from regions import CASES, EVICTING, PROGRAM
from running import ALWAYS_TEST, OLD_WAY, needs_move, needs_privilege

pytestmark = pytest.mark.alone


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
@pytest.mark.parametrize("environment", [OLD_WAY, ALWAYS_TEST], ids=["before_linux_6_8", "with_pin_test"])
def test_scenario_with_another_way_to_evict(case, environment):
    passes(case, environment)


def test_a_program_with_one_thread_takes_its_own_faults_until_it_has_two():
    passes(["alone_takes_its_own_faults", "alone"])


@pytest.mark.parametrize("way", ["threads", "signal", "signal-unchecked"])
@pytest.mark.parametrize("environment", [OLD_WAY, ALWAYS_TEST], ids=["copied", "moved"])
def test_a_page_stays_while_the_kernel_holds_it_without_a_pin(way, environment):
    passes(["alone_spliced_page_stays", way], environment)


@needs_move
def test_a_held_page_that_cannot_go_back_is_waited_for_or_stops_the_program():
    passes(["alone_moved_page_is_protected_and_released", "signal"], ALWAYS_TEST)
    name = "stopped_by_a_moved_page_that_is_protected_and_held"
    stops([name, "signal"], "or changed its protection", ALWAYS_TEST)


@pytest.mark.parametrize("way", ["threads", "signal"])
def test_a_pin_test_that_is_needed_and_forbidden_stops_the_program(way):
    for environment in (OLD_WAY, ALWAYS_TEST):
        stops(["alone_without_mbind", way], "Allow mbind and get_mempolicy", environment)
    passes(["alone_without_mbind", way], OLD_WAY | {"FARSEAL_PIN_TEST": "never"})


def test_a_fault_that_its_thread_has_abandoned_does_not_outlast_its_region():
    passes(["alone_unmapping_after_an_abandoned_fault", "threads"])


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
