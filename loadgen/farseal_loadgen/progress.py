"""Progress on standard error, when that is a terminal.

A redraw is one short write, each second. A library's would take a core from the server for long enough to
show in its tail latency, and would hide the cursor, which SIGKILL would leave hidden.
"""

import contextlib
import io
import os
import sys
import threading
import time
from collections.abc import Iterator

_TICK_SECONDS = 1
_SHORTEST_GAP_SECONDS = 0.1
_DESCRIPTION_COLUMNS = 53
_BAR_COLUMNS = 10
_ERASE = "\r\x1b[K"


class Progress:
    """Call it with the share of the stage that is done, and perhaps a few words on what is left."""

    def __call__(self, share: float, note: str = "") -> None:
        """With no terminal there is nothing to show."""


class _Line(Progress):
    def __init__(self, description: str, seconds: float | None) -> None:
        self._description = description
        self._seconds = seconds
        self._share: float | None = None
        self._note = ""
        self._start = time.monotonic()
        self._drawn_at: float | None = None

    def __call__(self, share: float, note: str = "") -> None:
        self._share, self._note = share, note
        if self._drawn_at is not None and time.monotonic() - self._drawn_at >= _SHORTEST_GAP_SECONDS:
            self.draw()

    def draw(self, is_done: bool = False) -> None:
        self._drawn_at = time.monotonic()
        elapsed = self._drawn_at - self._start
        tail = f" {int(elapsed // 60):>2}:{int(elapsed % 60):02} "
        if is_done or self._seconds or self._share is not None:
            by_clock = elapsed / self._seconds if self._seconds else 0
            share = 1 if is_done else min(max(self._share or 0, by_clock), 0.99)
            tail = f" [{'#' * int(share * _BAR_COLUMNS):<{_BAR_COLUMNS}}] {share:>4.0%}{tail}"
        head = f"farseal: {self._description}" + (f", {self._note}" if self._note and not is_done else "")
        with contextlib.suppress(OSError):  # the work goes on without its terminal
            room = max((os.get_terminal_size(2).columns or 80) - 1 - len(tail), 0)
            text = _ERASE + head.ljust(_DESCRIPTION_COLUMNS)[:room] + tail
            os.write(2, text.encode(errors="replace"))

    def tick_until(self, ended: threading.Event) -> None:
        while not ended.wait(_TICK_SECONDS):
            self.draw()

    def finish(self, is_done: bool) -> None:
        if self._drawn_at is not None:
            self.draw(is_done)
            with contextlib.suppress(OSError):
                os.write(2, b"\n")


class _Messages(io.TextIOWrapper):
    """Standard error during a stage. A message takes the line's place, and the next redraw goes below it."""

    _is_mid_line = False

    def write(self, text: str) -> int:
        if text and not self._is_mid_line:
            super().write(_ERASE)
        written = super().write(text)
        if text:
            self._is_mid_line = not text.endswith("\n")
        return written


@contextlib.contextmanager
def stage(description: str, seconds: float | None = None, only_if_slow: bool = False) -> Iterator[Progress]:
    """`seconds` is how long it should take, if that is known. A stage within another shows nothing."""
    if not os.isatty(2) or isinstance(sys.stderr, _Messages):
        yield Progress()
        return
    if os.environ.get("TERM") == "dumb":
        if not only_if_slow:
            print(f"farseal: {description}", file=sys.stderr)
        yield Progress()
        return

    line, ended, is_done = _Line(description, seconds), threading.Event(), False
    ticker = threading.Thread(target=line.tick_until, args=(ended,), daemon=True)
    messages = _Messages(io.FileIO(2, "w", closefd=False), errors="backslashreplace", line_buffering=True)
    if not only_if_slow:
        line.draw()
    ticker.start()
    try:
        with contextlib.redirect_stderr(messages):
            yield line
        is_done = True
    finally:
        ended.set()
        ticker.join()
        line.finish(is_done)
