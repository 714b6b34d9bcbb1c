"""One run of a workload: what goes before its paged program, and how long that program took."""

import contextlib
import io
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farseal import child
from farseal.errors import FarsealError

# Thread counts and hash seeds are fixed, so that a guest with one CPU does the same work as this machine.
_ENVIRONMENT = {"LC_ALL": "C", "OPENBLAS_NUM_THREADS": "1", "GOMAXPROCS": "2", "PYTHONHASHSEED": "1"}
_LAST_WORDS_SECONDS = 5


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
        """Waits for the program after the block, which must raise ConnectionError if it loses a server."""
        words = [*self.prefix, *argv] if paged else argv
        options: dict[str, Any] = {"cwd": self.folder, "env": os.environ | _ENVIRONMENT, "stdout": stdout}
        start = time.monotonic()
        with (
            tempfile.TemporaryFile() as log,
            child.start(words, stdin=subprocess.PIPE, stderr=log, **options) as process,
        ):
            try:
                yield process
                is_good = process.wait() == 0
            except ConnectionError:
                is_good = False
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_LAST_WORDS_SECONDS)
            finally:
                process.kill()
            if not is_good:
                log.seek(0)
                said = log.read()[-2000:].decode(errors="replace").strip()
                raise FarsealError(
                    f"{argv[0]} failed with status {process.wait()}: {said or 'it said nothing'}"
                )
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
            self._connect(link, server)
            with link.makefile("rwb") as stream:
                yield stream
            server.terminate()

    def _connect(self, link: socket.socket, server: "subprocess.Popen[bytes]") -> None:
        folder = os.open(self.folder, os.O_PATH)  # its own path may be too long for a socket's address
        try:
            while link.connect_ex(f"/proc/self/fd/{folder}/socket") != 0:
                if server.poll() is not None:
                    raise ConnectionRefusedError
                time.sleep(0.01)
        finally:
            os.close(folder)
