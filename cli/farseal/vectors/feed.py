"""A pipe that a thread fills, so that a file of any size reaches a program with no copy in RAM or on disk."""

import contextlib
import fcntl
import os
import threading
from collections.abc import Generator

_PIPE_BYTES = 1 << 20


class Feed:
    """A context manager. If `pieces` raises, the pipe stays open and check() raises the same.

    So the reader never sees an early end, and adds no message of its own to the one that names the cause.
    """

    def __init__(self, pieces: Generator[bytes, None, None]) -> None:
        self._pieces = pieces
        self._stopping = threading.Event()
        self._failure: Exception | None = None

    def __enter__(self) -> "Feed":
        self.descriptor, writing_end = os.pipe()
        with contextlib.suppress(OSError):  # a smaller pipe is only slower
            fcntl.fcntl(writing_end, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._thread = threading.Thread(target=self._write, args=(writing_end,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_outcome: object) -> None:
        self._stopping.set()
        os.set_blocking(self.descriptor, True)
        while os.read(self.descriptor, _PIPE_BYTES):  # frees a writer that waits for room
            pass
        self._thread.join()
        os.close(self.descriptor)

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def _write(self, writing_end: int) -> None:
        with open(writing_end, "wb") as pipe, contextlib.closing(self._pieces):
            try:
                for piece in self._pieces:
                    if self._stopping.is_set():
                        return
                    pipe.write(piece)
            except Exception as error:
                self._failure = error
                self._stopping.wait()
