"""farseal.far. Each case is a process, since pytest has a SIGBUS handler of its own."""

import os
import subprocess
import sys
from pathlib import Path

from memnodes import Node

PRELUDE = """
import numpy as np, pytest
from farseal.errors import FarsealError
from farseal.far import FarMemory
from farseal.smt import Endpoint
"""


def passes(source):
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent.parent / "cli")}
    result = subprocess.run(
        [sys.executable, "-c", PRELUDE + source], env=environment, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")


def test_an_array_gives_numpys_results_within_the_cap():
    passes("""
memory = FarMemory("4M")
plain = np.random.default_rng(1).integers(0, 9, (2500, 1000)).astype(float)
far = memory.array(plain)
assert type(far) is np.ndarray and np.array_equal(far.T @ far[:, :4], plain.T @ plain[:, :4])
far.sort(axis=1)
assert np.array_equal(far, np.sort(plain, axis=1))
assert memory.counter("fetches") > 4000 and memory.counter("peak_local_bytes") <= 4 << 20
assert memory.zeros((0, 3), "i2").shape == (0, 3) and memory.zeros((), "f4") == 0
assert memory.zeros(np.array([2, 3])).shape == (2, 3)
""")


def test_a_view_keeps_the_memory_and_the_last_one_frees_it():
    with Node() as node:
        passes(f"""
memory = FarMemory("1M", memnodes="{node.url}")
view = memory.array(np.arange(1 << 20))[::2]
assert memory.counter("remote_bytes") > 4 << 20
del view
assert memory.counter("remote_bytes") == 0
view = memory.array(np.arange(1 << 20))[::2]
del memory
assert view.sum() == np.arange(0, 1 << 20, 2).sum()
""")
        assert node.metric("tenant_read_bytes_total") > 4 << 20


def test_bad_arguments_are_named():
    passes("""
memory = FarMemory()
for cause, attempt in [
    ("not a size", lambda: FarMemory("lots")),
    ("too small", lambda: FarMemory(4096)),
    ("more than zero", lambda: FarMemory(0)),
    ("too large", lambda: FarMemory((1 << 64) + (1 << 20))),
    ("cannot be -1 s", lambda: Endpoint("client.pem", timeout=-1)),
    ("unknown cipher", lambda: FarMemory(cipher="des")),
    ("fixed size", lambda: memory.zeros(3, object)),
    ("not a shape", lambda: memory.zeros((-1, -2))),
    ("counter", lambda: memory.counter("nonsense")),
]:
    with pytest.raises(FarsealError, match=cause):
        attempt()
""")
