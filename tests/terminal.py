"""Runs a program on a terminal of its own."""

import contextlib
import os
import re
import select
import subprocess
import time

_PATIENCE_SECONDS = 60


class Terminal:
    def __init__(self, process, keyboard):
        self.process = process
        self.shown = ""
        self._keyboard = keyboard
        self._matched = 0

    def type(self, text):
        os.write(self._keyboard, text.encode())

    def expect(self, pattern):
        """Waits for it, in what has been shown since the last match."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (found := re.compile(pattern).search(self.shown, self._matched)):
            assert select.select([self._keyboard], [], [], max(deadline - time.monotonic(), 0))[0], self.shown
            try:
                self.shown += os.read(self._keyboard, 1 << 16).decode(errors="replace")
            except OSError:
                raise AssertionError(f"it ended without {pattern!r}: {self.shown!r}") from None
        self._matched = found.end()
        return found


@contextlib.contextmanager
def on_terminal(*argv, cwd, **variables):
    keyboard, screen = os.openpty()
    environment = {**os.environ, "TERM": "xterm", **variables}
    command = ["setsid", "--ctty", *map(str, argv)]
    with subprocess.Popen(
        command, stdin=screen, stdout=screen, stderr=screen, cwd=cwd, env=environment
    ) as process:
        os.close(screen)
        try:
            yield Terminal(process, keyboard)
        finally:
            process.kill()
            os.close(keyboard)
