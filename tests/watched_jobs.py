"""Jobs for the tests of `top` and --metrics."""

import contextlib
import json
import os
import re
import signal
import tempfile

from farseal import jobs, native, processes
from helpers import run_farseal
from memnodes import Process, wait_until
from running import scenario


class Watched(Process):
    """A `farseal` command with --metrics, once its job answers."""

    def __init__(self, command, *words, metrics="0", prefix=(), **options):
        super().__init__(
            [native.built("bin/farseal"), command, "--metrics", metrics, *words], prefix, **options
        )
        self.id = self.process.pid
        self.url = wait_until(lambda: re.search(r"metrics at (\S+)\n", self.errors()) or self._check_alive())[
            1
        ]
        self.job = wait_until(lambda: self._found() or self._check_alive())

    def _found(self):
        return next((job for job in jobs.running({self.id}) if job.id == self.id), None)

    def _check_alive(self):
        assert self.process.poll() in (None, 0), self.errors()

    def exporter(self):
        return named(f"metrics:{self.id}")


def named(name):
    """The id of a live process with that name, or None."""
    every = filter(None, map(processes.process, processes.all_ids()))
    return next((each.pid for each in every if each.name == name and not each.has_ended), None)


def paging_for_ever(**options):
    """It prints its process id, and checks its pages."""
    return Watched("run", "--local", "1M", "--", *scenario("alone_endless", 2048), **options)


@contextlib.contextmanager
def daemonized_redis():
    """Gives the job, whose command has ended, and the server's process id."""
    with tempfile.TemporaryDirectory() as folder:
        options = (
            f"--daemonize yes --port 0 --unixsocket {folder}/socket --pidfile {folder}/pid --dir {folder}"
        )
        with Watched("run", "--local", "4M", "--", "redis-server", *options.split()) as watched:
            assert watched.process.wait(60) == 0
            try:
                yield watched, int(wait_until(lambda: _text_of(f"{folder}/pid")))
            finally:
                if watched.job.read():
                    os.kill(watched.job.server, signal.SIGKILL)


def _text_of(path):
    with contextlib.suppress(FileNotFoundError), open(path) as file:
        return file.read()


def top(pid, count=1, interval="10ms"):
    result = run_farseal("top", pid, "--json", "--count", count, "--interval", interval)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]
