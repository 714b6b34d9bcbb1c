"""Jobs that take commands on their standard input while a test watches them."""

import re
import sys
from pathlib import Path

from farseal import jobs, native
from helpers import run_farseal
from memnodes import Process, wait_until

MEMORY_KINDS = (sys.executable, "-S", Path(__file__).parent / "programs/memory_kinds.py")


def status_bytes(pid, name):
    return int(re.search(rf"^{name}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text(), re.M)[1]) * 1024


class LiveJob(Process):
    def __init__(self, *words, **options):
        super().__init__([native.built("bin/farseal"), *words], **options)

    @property
    def job(self):
        return wait_until(lambda: jobs.started_by(self.process.pid))

    def start(self, *words):
        print(*words, file=self.process.stdin, flush=True)

    def do(self, *words):
        self.start(*words)
        assert self.read_line() == "done\n", self.errors()

    def counters(self):
        return self.job.read()["counters"]

    def resize(self, size, pid=None):
        """Returns the command's message if it fails."""
        result = run_farseal("resize", pid or self.job.id, "--local", size)
        assert (result.returncode == 0) == (result.stderr == b"") == (b"has a cap of" in result.stdout)
        return result.stderr.decode()

    def end(self):
        self.process.stdin.close()
        assert self.process.wait(60) == 0, self.errors()
