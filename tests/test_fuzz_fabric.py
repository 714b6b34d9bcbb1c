import pytest

from fuzzing import fuzz

pytestmark = pytest.mark.long


@pytest.mark.parametrize("end", ["node", "tenant"])
def test_no_input_breaks_either_end(end, tmp_path):
    fuzz(end, 10_000, tmp_path)
