"""A short, seeded run of each fuzzer. Run one by hand with no -runs to go on for longer."""

import subprocess

import pytest

from farseal import native


@pytest.mark.long
@pytest.mark.parametrize(("end", "runs"), [("node", 10_000), ("tenant", 10_000), ("smt", 1500)])
def test_no_input_breaks_either_end(end, runs, tmp_path):
    options = ["-seed=1", f"-runs={runs}", "-max_len=1024", "-len_control=0", "-timeout=120"]
    fuzzer = native.built(f"fuzz/{end}_fuzzer")
    result = subprocess.run([fuzzer, *options], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr[-6000:]
    assert f"Done {runs} runs" in result.stderr
