"""A job's exporter: a detached process that reads its status socket, and ends when the job does.

It is forked before the job has any key, so no HTTP parser sits beside one."""

import contextlib
import ctypes
import os
import select
import signal
import socket
from collections.abc import Iterable

from prometheus_client.core import Metric

from farseal import jobs
from farseal.errors import FarsealError
from farseal.metrics import job_metrics, server

_LOOK_SECONDS = 0.05
# A service manager sends these to every process of a service, whose figures are wanted until its end.
_IGNORED = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGABRT", "SIGUSR1", "SIGUSR2", "SIGTERM")
_PR_SET_NAME, _PR_SET_NO_NEW_PRIVS = 15, 38
_CAPABILITY_VERSION_3 = 0x20080522
_CAP_DAC_READ_SEARCH = 2


def start(listener: socket.socket, job_id: int) -> None:
    """`job_id` is a process that lives, and that is or will be the command of a job."""
    command = os.pidfd_open(job_id)
    try:
        if (middle := os.fork()) == 0:
            status = 1
            try:
                _detach(job_id, kept=(listener.fileno(), command))
                if os.fork() == 0:  # so that no process of the job has a child that it did not make
                    _export(listener, job_id, command)
                status = 0
            finally:
                os._exit(status)
        with contextlib.suppress(ChildProcessError):  # our caller ignores SIGCHLD
            status = os.waitstatus_to_exitcode(os.waitpid(middle, 0)[1])
            if status == -signal.SIGSYS:
                raise FarsealError(
                    "--metrics must drop its privilege, which a seccomp filter forbids: "
                    "allow capset (in a unit, SystemCallFilter=capset)"
                )
            if status != 0:
                raise FarsealError("cannot start a process for --metrics (see ulimit -u)")
    finally:
        os.close(command)


def _detach(job_id: int, kept: tuple[int, int]) -> None:
    for name in _IGNORED:
        signal.signal(signal.Signals[name], signal.SIG_IGN)
    os.setsid()
    os.chdir("/")
    nothing = os.open(os.devnull, os.O_RDWR)
    for number in map(int, os.listdir("/proc/self/fd")):
        if number <= 2:
            os.dup2(nothing, number)
        elif number not in (*kept, nothing):
            with contextlib.suppress(OSError):  # the listing's own
                os.close(number)
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_NAME, f"metrics:{job_id}".encode())  # jobs.find() knows this name
    _drop_capabilities(libc)


def _drop_capabilities(libc: ctypes.CDLL) -> None:
    """With CAP_SYS_PTRACE it could read the keys. Python may yet load a module from a private folder."""
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3), (ctypes.c_uint32 * 6)()
    libc.capget(header, sets)
    kept = sets[0] & 1 << _CAP_DAC_READ_SEARCH
    libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept))
    libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _has_ended(process: int, within_seconds: float | None) -> bool:
    waiting = select.poll()
    waiting.register(process, select.POLLIN)
    return bool(waiting.poll(within_seconds and 1000 * within_seconds))


def _export(listener: socket.socket, job_id: int, command: int) -> None:
    job = None

    def collect() -> Iterable[Metric]:
        # The first scrape may come before our own look has found the job.
        found = job or jobs.started_by(job_id)
        if not (reading := found and found.read()):
            raise FarsealError("the job has ended" if found else "the job is still starting")
        return job_metrics.families(reading)

    server.serve(listener, collect)
    has_ended = False
    while not (job := jobs.started_by(job_id)):  # once more after the command's end, for a daemon
        if has_ended:
            return
        has_ended = _has_ended(command, _LOOK_SECONDS)
    _has_ended(os.pidfd_open(job.server), None)
