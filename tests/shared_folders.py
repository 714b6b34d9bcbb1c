"""A guest with a shared folder, in which a test runs one line of Python at a time."""

import ast
import errno
import os

from farseal import native
from memnodes import Process

PYTHON = "/usr/bin/python3"

_LOOP = """
import fcntl, mmap, os, sys, _thread, time
for line in sys.stdin:
    *statements, last = line.split("; ")
    try:
        exec("\\n".join(statements))
        answer = eval(last)
    except OSError as error:
        answer = {"errno": error.errno}
    print(repr(answer), flush=True)
"""


class PythonGuest(Process):
    def __init__(self, *options, prefix=()):
        super().__init__([native.built("bin/farseal"), "boot", *options, "--", PYTHON, "-Sc", _LOOP], prefix)

    def start(self, line):
        self.process.stdin.write(line + "\n")
        self.process.stdin.flush()

    def answer(self):
        line = self.read_line()
        assert line, self.errors()
        answer = ast.literal_eval(line)
        return errno.errorcode[answer["errno"]] if isinstance(answer, dict) else answer

    def __call__(self, line):
        """The value of the expression after the last "; ", or the name of its error."""
        self.start(line)
        return self.answer()

    def do(self, line):
        assert self(f"{line}; None") is None

    def qemu(self):
        pid = self.process.pid
        with open(f"/proc/{pid}/task/{pid}/children") as children:
            (child,) = children.read().split()
        assert "qemu" in os.readlink(f"/proc/{child}/exe")
        return int(child)
