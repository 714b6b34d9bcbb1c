"""Loading a workload file, and what is said of a faulty one."""

import re
import signal
from pathlib import Path

import numpy as np
import pytest

from farseal import signals
from farseal_loadgen.errors import UnfitError
from own_servers import ECHO, workload  # noqa: F401

# ruff: noqa: F811

TCP = 'TRANSPORT = "tcp"\n'

FAULTS = [
    ("1 / 0", "w.py:6: ZeroDivisionError: division by zero"),
    ("import sys\nsys.exit()", "w.py:7: called sys.exit()"),
    ("import absent_module", "w.py:6: ModuleNotFoundError: No module named 'absent_module'"),
    ("\ndef f(:", "w.py:7: SyntaxError: invalid syntax"),
    ("raise ValueError('two\\nlines')", "w.py:6: ValueError: two lines"),
    ("del check", "w.py has no function check(request, reply)"),
    ("request = b'x'", "w.py has no function request(random)"),
    ("del TRANSPORT", "w.py does not set TRANSPORT"),
    ("TRANSPORT = ['udp']", "w.py: TRANSPORT must be 'farseal_serve', 'udp' or 'tcp', not ['udp']"),
    ("PORT = '80'", "w.py: PORT must be an int from 1 to 65,535, not '80'"),
    ("DATA_BYTES = 0", "w.py: DATA_BYTES must be an int from 1"),
    ("CLASSES = 'get'", "w.py: CLASSES must be a list"),
    ("CLASSES = ['wire']", "w.py: CLASSES must be a list"),
    ("CLASSES = ['a', 'b']", "w.py:2: request() must give (class, bytes), not b'"),
    ("def request(r): return 'a', b'x'", "w.py:6: request() gave the class 'a', which is not in CLASSES"),
    ("def request(): pass", "w.py:6: request() raised TypeError: request() takes 0 positional"),
    ("def request(r):\n  return {}['k']", "w.py:7: request() raised KeyError: 'k'"),
    ("def request(r):\n  raise SystemExit(3)", "w.py:7: request() called sys.exit(3)"),
    ("def request(r): return 'GET'", "w.py:6: request() must give bytes, not 'GET'"),
    ("def request(r): return b''", "w.py:6: request() gave a request of 0 bytes"),
    (
        "def request(r): return bytes(65508)",
        "w.py:6: request() gave a request of 65,508 bytes, and udp takes",
    ),
    (
        "def request(r): return bytes(2033)\nTRANSPORT = 'farseal_serve'",
        "w.py:6: request() gave a request of 2,033 bytes, and farseal_serve takes from 1 to 2,032",
    ),
    ("def check(a, b): pass", "w.py:6: check() must give True or False, not None"),
    (
        "def check(a, b):\n  assert a == b",
        "w.py:7: check() raised AssertionError; the reply to b'q' was b'r'",
    ),
    ("def load(): return b'x'", "w.py:6: load() must give requests"),
    ("def load(): yield 7", "w.py:6: load() must give bytes, not 7"),
    ("def load():\n  yield b'x'\n  int('x')", "w.py:8: load() raised ValueError"),
    (TCP, "w.py does not set REPLY_END"),
    (TCP + "REPLY_END = '\\n'", "w.py: REPLY_END must be 1 to 32 bytes that end a reply"),
    (TCP + "def REPLY_END(request): return 0", "w.py:7: REPLY_END() must give 1 to 32 bytes"),
    (TCP + "REPLY_END = 'close'\nPIPELINE = True", "w.py: PIPELINE cannot be True"),
    ("from farseal.workload import Length\nLength(9)", "w.py:7: ValueError: a Length's size must be"),
]


def use(own):
    own.file.is_right(b"q", b"r")
    if own.file.has_load:
        list(own.file.loading())


@pytest.mark.parametrize(("lines", "message"), FAULTS)
def test_a_fault_gets_one_line_that_says_where(workload, lines, message):
    with pytest.raises(UnfitError, match=f"^{re.escape(message)}[^\n]*$"):
        use(workload(lines))


def test_a_fault_in_a_neighbour_names_that_file(workload):
    Path("faulty_neighbour.py").write_text("\nx = [][0]\n")
    with pytest.raises(UnfitError, match=r"^faulty_neighbour\.py:2: IndexError"):
        workload("import faulty_neighbour")


def test_a_signal_during_the_files_code_is_not_blamed_on_it(workload):
    with pytest.raises(SystemExit) as ended:
        workload(f"from farseal import signals\nraise signals._Ended({signal.SIGTERM})")
    assert isinstance(ended.value, signals._Ended)


def test_a_file_as_windows_saves_it_with_a_dataclass_and_a_neighbour(workload):
    Path("key_names.py").write_text("PREFIX = 'clé'\n", encoding="utf-8")
    source = f"""\ufefffrom __future__ import annotations
import dataclasses
{ECHO}
@dataclasses.dataclass
class Get:
    key: str
def request(random):
    import key_names
    return Get(key_names.PREFIX + "é").key.encode()
if __name__ == "__main__":
    raise SystemExit
"""
    own = workload(start=source.replace("\n", "\r\n"))
    assert own.draw(2, np.random.default_rng(0)).payloads == ["cléé".encode()] * 2
    assert sorted(path.name for path in Path().iterdir()) == ["key_names.py", "w.py"]


def test_a_script_neither_parses_our_arguments_nor_moves_our_results(workload, tmp_path):
    own = workload("""
        import argparse, os
        parser = argparse.ArgumentParser()
        parser.add_argument("port", type=int, nargs="?", default=7)
        PORT = parser.parse_args().port
        os.chdir("..")
    """)
    assert own.file.port == 7
    assert tmp_path.samefile(".")


def test_the_requests_follow_the_seed(workload):
    own = workload()
    first, again, other = (own.draw(50, np.random.default_rng(seed)).payloads for seed in (1, 1, 2))
    assert first == again
    assert len({*first, *other}) == 100
