import pytest

from fuzzing import fuzz

pytestmark = pytest.mark.long


def test_no_packet_breaks_an_smt_endpoint(tmp_path):
    fuzz("smt", 1500, tmp_path)
