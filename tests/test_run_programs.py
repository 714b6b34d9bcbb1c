"""Real programs give the same output with a fifth of their memory local."""

import pytest

from farseal import native
from farseal.benchmarks.real_programs import running
from farseal.benchmarks.real_programs.workloads import PATTERNS, WORKLOADS
from farseal.errors import FarsealError
from running import needs_privilege


@pytest.mark.long
@needs_privilege
@pytest.mark.parametrize("name", [name for name in WORKLOADS if name not in PATTERNS])
def test_the_output_is_that_of_a_plain_run(name, tmp_path):
    workload = WORKLOADS[name]
    try:
        workload.check_machine()
    except FarsealError as error:
        pytest.skip(str(error))
    workload.compile(tmp_path)
    farseal = [str(native.built("bin/farseal").resolve())]
    local = running.cap_bytes(running.far_bytes(workload, tmp_path, farseal), 20)

    def run(trial):
        output = workload.run(trial)
        assert len(output) > 30
        return output

    far = running.once(run, tmp_path, running.far_prefix(farseal, local))
    assert far.digest == running.once(run, tmp_path).digest
    assert far.counts["fetches"] * 4096 > local
    assert max(far.peaks) <= local
