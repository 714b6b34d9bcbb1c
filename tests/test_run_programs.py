"""Real programs give the same output with a fifth of their memory local."""

import pytest

import programs
from farseal import native
from running import needs_privilege


@pytest.mark.long
@needs_privilege
@pytest.mark.parametrize("workload", programs.WORKLOADS, ids=lambda workload: workload.__name__)
def test_the_output_is_that_of_a_plain_run(workload):
    farseal = str(native.built("bin/farseal").resolve())
    local = programs.footprint(workload, farseal) // 5
    plain, _, _ = programs.measure(workload, None)
    far, _, counters = programs.measure(workload, farseal, local)
    same = far == plain  # pytest would take minutes to show the difference
    assert same
    assert len(plain) > 80
    assert counters["fetches"] * 4096 > local
    assert counters["peak_local_bytes"] <= local
