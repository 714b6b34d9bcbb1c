"""One ssh session, with an agent at its far end.

Calls go down its standard input, pickled, since we have a login there anyway. Replies come back as lines of
JSON, so that no machine of the testbed can run anything here."""

import contextlib
import io
import json
import os
import pickle
import select
import shlex
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import click

from farseal import child
from farseal.errors import FarsealError
from farseal.figures.site import MachineLostError
from farseal.figures.testbed.file import Login

AGENT_OPTION = "--testbed-agent"
PROTOCOL = 1
MARK = b"farseal-agent "  # begins each reply, since a login script may print too
HEARTBEAT_SECONDS = 5

_SSH_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=15",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
    "RemoteCommand=none",
)
_CLOSING_SECONDS = 8
_SSH_FAILED = 255  # any other status is the remote command's


def _path(text: str) -> Path:
    return Path(text)


class _Pickler(pickle.Pickler):
    """The machines may have different Pythons, and earlier ones lack the module that 3.13 has Path in."""

    def reducer_override(self, value: object) -> Any:
        return (_path, (str(value),)) if isinstance(value, Path) else NotImplemented


def pickled(call: object) -> bytes:
    _Pickler(file := io.BytesIO(), protocol=5).dump(call)
    return file.getvalue()


class Session:
    def __init__(self, login: Login) -> None:
        self.login = login
        self._unread = b""
        self._errors = tempfile.TemporaryFile("ab+")  # noqa: SIM115
        self._errors_shown = 0
        argv = ["ssh", "-T", *(word for option in _SSH_OPTIONS for word in ("-o", option))]
        argv += ["-F", str(login.ssh_config)] if login.ssh_config else []
        argv += ["--", login.destination, shlex.join([login.farseal, "figures", AGENT_OPTION])]
        theirs, ours = os.pipe()
        self._calls = Connection(ours, readable=False)
        with open(theirs, "rb") as stdin:
            self._ssh = child.start(argv, stdin=stdin, stdout=subprocess.PIPE, stderr=self._errors)
        self._sending = threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._beat, daemon=True).start()

    def close(self) -> None:
        """The agent ends everything that it started once its input ends."""
        self._closed.set()
        with self._sending:
            self._calls.close()
        with self._ssh, self._errors:
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._ssh.wait(_CLOSING_SECONDS)
            finally:
                self._ssh.kill()

    def fileno(self) -> int:
        assert self._ssh.stdout
        return self._ssh.stdout.fileno()

    def send(self, call: object) -> None:
        with self._sending, contextlib.suppress(OSError):  # receive() reports a session that has ended
            self._calls.send_bytes(pickled(call))

    def receive(self, seconds: float | None = None, others: Sequence["Session"] = ()) -> Any:
        """The next reply's result. The end of any of the `others` is noticed meanwhile."""
        deadline = None if seconds is None else time.monotonic() + seconds
        while (line := self._next_line()) is None:
            left = None if deadline is None else max(0, deadline - time.monotonic())
            if not (ready := select.select([self, *others], [], [], left)[0]):
                self._ssh.kill()
                raise MachineLostError(f"{self.login} does not answer")
            for session in ready:
                session._read()
        try:
            reply = json.loads(line)
            if "error" in reply:
                raise FarsealError(f"on {self.login}: {reply['error']}")
            return reply["result"]
        except (ValueError, TypeError, KeyError) as error:
            raise MachineLostError(f"{self.login} sent a reply that cannot be read") from error

    def show_errors(self) -> None:
        """Passes on what its programs have written to standard error."""
        for line in self._new_errors():
            click.echo(f"farseal: on {self.login}: {line}", err=True)

    def _beat(self) -> None:
        while not self._closed.wait(HEARTBEAT_SECONDS):
            self.send(None)

    def _next_line(self) -> bytes | None:
        while b"\n" in self._unread:
            line, _, self._unread = self._unread.partition(b"\n")
            if MARK in line:
                return line.partition(MARK)[2]
        return None

    def _read(self) -> None:
        if data := os.read(self.fileno(), 1 << 16):
            self._unread += data
            return
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._ssh.wait(_CLOSING_SECONDS)
        words = "; ".join(self._new_errors()[-2:])
        if AGENT_OPTION in words and "No such option" in words:
            words = "its Farseal is older than this one, and has no --testbed"
        what = (
            "cannot be reached" if self._ssh.returncode in (_SSH_FAILED, None) else "is not running Farseal"
        )
        raise MachineLostError(f"{self.login} {what}: {words or 'its session ended'}")

    def _new_errors(self) -> list[str]:
        text = os.pread(self._errors.fileno(), 1 << 20, self._errors_shown)
        self._errors_shown += len(text)
        lines = (
            "".join(filter(str.isprintable, line)) for line in text.decode(errors="replace").splitlines()
        )
        return [line.removeprefix("farseal: ").rstrip(".") for line in lines if line]
