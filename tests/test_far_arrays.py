"""farseal.far. Each case is a process, so that it can give up its privilege and fork."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from memnodes import Node

PRELUDE = """
import numpy as np, pytest
from farseal.errors import FarsealError
from farseal.far import FarMemory
from farseal.smt import Endpoint
"""


def python(*arguments):
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent.parent / "cli")}
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=100
    )


def passes(source):
    result = python("-c", PRELUDE + source)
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


# Modules are imported first, since `nobody` may not be able to read them.
BECOME_NOBODY = """
import faulthandler, io, multiprocessing.pool, multiprocessing.popen_fork, multiprocessing.synchronize
import multiprocessing.queues, ctypes, os, pickle, tempfile, zipfile, encodings.cp437
import farseal.far
farseal.far.library()
if {nobody} and os.getuid() == 0:
    os.setuid(65534)
plain = np.arange(1 << 19)
far = FarMemory("512K").array(plain)
"""

privileges = pytest.mark.parametrize("nobody", [False, True], ids=["as_is", "nobody"])


@privileges
def test_an_array_is_saved_and_read_as_any_other(nobody):
    passes(
        BECOME_NOBODY.format(nobody=nobody)
        + """
faulthandler.enable()
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    np.save("a.npy", far)
    np.savez("a.npz", far)
    far.tofile("a.raw")
    assert np.array_equal(np.load("a.npy"), plain) and np.array_equal(np.load("a.npz")["arr_0"], plain)
    for protocol in 4, 5:
        with open("a.pickle", "wb") as file:
            pickle.dump(far, file, protocol)
        with open("a.pickle", "rb") as file:
            assert np.array_equal(pickle.load(file), plain)
    for buffering in 0, -1:
        far[:] = 0
        with open("a.raw", "rb", buffering) as file:
            assert file.readinto(far) == far.nbytes and np.array_equal(far, plain)
    # A function that is looked up now, as those of a module that is imported later are.
    late = ctypes.CDLL("libc.so.6").pwrite
    with open("a.raw", "wb") as file:
        assert late(file.fileno(), ctypes.c_void_p(far.ctypes.data), far.nbytes, 0) == far.nbytes
"""
    )


@privileges
def test_a_pools_workers_have_copies_of_an_array(nobody):
    passes(
        BECOME_NOBODY.format(nobody=nobody)
        + """
def doubled_sum(part):
    far[part << 17 : (part + 1) << 17] *= 2
    return far[part << 17 : (part + 1) << 17].sum()
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(doubled_sum, range(4)) == list(2 * plain.reshape(4, -1).sum(axis=1))
assert np.array_equal(far, plain)
"""
    )


POOL_THAT_FILLS_ITS_NODE = """
import multiprocessing, signal, sys
from farseal.far import FarMemory

far = FarMemory("512K", memnodes=sys.argv[1]).zeros(1 << 22)

def fill(_):
    far[:] = 1

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN if sys.argv[3] == "ignored" else signal.default_int_handler)
    try:
        with multiprocessing.get_context(sys.argv[2]).Pool(1) as pool:
            pool.map(fill, [0])
    except KeyboardInterrupt:
        sys.exit(3)
"""


@pytest.mark.parametrize(
    ("start", "sigint", "status"),
    [
        ("fork", "handled", 3),
        ("spawn", "handled", 3),
        ("forkserver", "handled", 3),
        ("fork", "ignored", -signal.SIGTERM),
    ],
)
def test_a_pool_does_not_wait_for_a_worker_that_was_stopped(start, sigint, status, tmp_path):
    (tmp_path / "pool.py").write_text(POOL_THAT_FILLS_ITS_NODE)
    with Node("8M") as node:
        result = python(tmp_path / "pool.py", node.url, start, sigint)
    assert (result.returncode, f"{node.url} is full" in result.stderr) == (status, True), result.stderr


def test_bad_arguments_are_named():
    passes("""
memory = FarMemory()
for cause, attempt in [
    ("not a size", lambda: FarMemory("lots")),
    ("from 256K to 8T, not '4k'", lambda: FarMemory(4096)),
    ("not 0", lambda: FarMemory(0)),
    ("from 256K to 8T", lambda: FarMemory((1 << 64) + (1 << 20))),
    ("cannot be -1 s", lambda: Endpoint("client.pem", timeout=-1)),
    ("cipher takes one of", lambda: FarMemory(cipher="des")),
    ("no paging option replica", lambda: FarMemory(replica=2)),
    ("workers is not for the library", lambda: FarMemory(workers=2)),
    ("NUL", lambda: FarMemory(credential="a\\0b")),
    ("fixed size", lambda: memory.zeros(3, object)),
    ("not a shape", lambda: memory.zeros((-1, -2))),
    ("counter", lambda: memory.counter("nonsense")),
]:
    with pytest.raises(FarsealError, match=cause):
        attempt()
""")


def test_the_cap_moves_both_ways():
    passes("""
memory = FarMemory(local="1M")
table = memory.array(np.arange(1 << 20))
memory.resize("16M")
assert table.sum() == table.sum() == (1 << 19) * ((1 << 20) - 1)
assert memory.counter("local_bytes") >= table.nbytes
memory.resize(1 << 19)
assert memory.counter("local_bytes") <= memory.counter("cap_bytes") == 1 << 19
with pytest.raises(FarsealError, match="local"):
    memory.resize("4K")
assert (table == np.arange(1 << 20)).all()
""")


def test_a_cap_below_what_is_locked_is_refused():
    passes("""
import ctypes
memory = FarMemory(local="16M")
table = memory.array(np.arange(1 << 20))
assert ctypes.CDLL(None).mlock(ctypes.c_void_p(table.ctypes.data), ctypes.c_size_t(3 << 20)) == 0
with pytest.raises(FarsealError, match="about 3.* MiB cannot be evicted"):
    memory.resize("1M")
assert memory.counter("cap_bytes") == 16 << 20 and (table == np.arange(1 << 20)).all()
""")
