"""Starts a process that cannot outlive this one."""

import ctypes
import os
import signal
import subprocess
from collections.abc import Sequence
from typing import Any

from farseal.errors import FarsealError

_PR_SET_PDEATHSIG = 1


def start(argv: Sequence[str], cpus: Sequence[int] = (), **popen_options: Any) -> "subprocess.Popen[bytes]":
    """The child dies with the calling thread. It has its own session, so Ctrl-C reaches only us."""
    prctl = ctypes.CDLL(None).prctl
    parent = os.getpid()

    def prepare() -> None:
        prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent:
            os._exit(1)
        if cpus:
            os.sched_setaffinity(0, cpus)

    try:
        return subprocess.Popen(argv, preexec_fn=prepare, start_new_session=True, **popen_options)
    except OSError as error:
        raise FarsealError(f"cannot run {argv[0]}: {error.strerror}") from error


def run(argv: Sequence[str], **popen_options: Any) -> "subprocess.CompletedProcess[bytes]":
    """Waits for it, and gives what it wrote to any stream that is a pipe."""
    with start(argv, **popen_options) as process:
        try:
            output, errors = process.communicate()
        finally:
            process.kill()
    return subprocess.CompletedProcess(argv, process.returncode, output, errors)
