"""One run of a workload: what goes before its paged program, and how long that program took."""

import contextlib
import io
import os
import shlex
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from farseal import child
from farseal.errors import FarsealError

# Thread counts and hash seeds are fixed, so that a guest with one CPU does the same work as this machine.
_ENVIRONMENT = {"LC_ALL": "C", "OPENBLAS_NUM_THREADS": "1", "GOMAXPROCS": "2", "PYTHONHASHSEED": "1"}


def _check(argv: Sequence[str], status: int) -> None:
    if status != 0:
        raise FarsealError(f"`{shlex.join(argv)[:300]}` ended with status {status}")


@dataclass
class Trial:
    folder: Path  # empty, for the program's files
    compiled: Path  # where the workload's `compile` put its program
    prefix: Sequence[str] = ()
    shrink: int = 1  # divides the size of the data
    after_each: Callable[[], None] = lambda: None  # called when a paged program has ended
    seconds: float = 0  # of paged programs only: making their input and checking their files is left out

    @contextlib.contextmanager
    def _started(self, argv: Sequence[str], paged: bool, stdout: int) -> Iterator["subprocess.Popen[bytes]"]:
        argv = [*self.prefix, *argv] if paged else argv
        environment = os.environ | _ENVIRONMENT
        start = time.monotonic()
        with child.start(
            argv, cwd=self.folder, env=environment, stdin=subprocess.PIPE, stdout=stdout
        ) as process:
            try:
                yield process
                _check(argv, process.wait())
            finally:
                process.kill()
        if paged:
            self.seconds += time.monotonic() - start
            self.after_each()

    def output(self, argv: Sequence[str], given: bytes = b"", paged: bool = True) -> bytes:
        with self._started(argv, paged, subprocess.PIPE) as process:
            return process.communicate(given)[0]

    @contextlib.contextmanager
    def served(self, argv: Sequence[str], paged: bool = True) -> Iterator[io.BufferedRWPair]:
        """A connection to the server, which must listen on the Unix socket `socket` and end on SIGTERM."""
        with self._started(argv, paged, subprocess.DEVNULL) as server, socket.socket(socket.AF_UNIX) as link:
            # The folder's own path may be too long for a socket's address.
            folder = os.open(self.folder, os.O_PATH)
            try:
                while link.connect_ex(f"/proc/self/fd/{folder}/socket") != 0:
                    if server.poll() is not None:
                        raise FarsealError(f"{argv[0]} ended at its start, with status {server.returncode}")
                    time.sleep(0.01)
            finally:
                os.close(folder)
            try:
                with link.makefile("rwb") as stream:
                    yield stream
            except ConnectionError as error:
                raise FarsealError(f"{argv[0]} closed its connection") from error
            server.terminate()
