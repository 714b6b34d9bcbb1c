"""What signals do to the command: they unwind it, or tell a server to stop."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from types import FrameType

STOPPING = (signal.SIGINT, signal.SIGTERM)
ENDING = (*STOPPING, signal.SIGHUP)

_RESEND_SECONDS = 0.01

_received: list[int] = []


class _Ended(SystemExit):
    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.number = number


def _unwind(number: int, _frame: FrameType | None) -> None:
    _received.append(number)
    raise _Ended(number)


def _stop_unwinding() -> list[signal.Signals]:
    """Returns the signals that did unwind. A program that only imports us keeps its own handlers."""
    ours = [number for number in ENDING if signal.getsignal(number) is _unwind]
    for number in ours:
        signal.signal(number, signal.SIG_DFL)
    return ours


def _resend_if_lost(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops what is raised in a finalizer, and every import runs one."""
    if isinstance(lost.exc_value, _Ended):
        import threading

        timer = threading.Timer(_RESEND_SECONDS, os.kill, (os.getpid(), lost.exc_value.number))
        timer.daemon = True
        timer.start()
    else:
        sys.__unraisablehook__(lost)


@contextlib.contextmanager
def unwinding() -> Iterator[None]:
    """An ending signal exits by an exception, so that results and statistics are still written."""
    sys.unraisablehook = _resend_if_lost
    for number in ENDING:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _unwind)
    try:
        yield
    except Exception:
        if not _received:
            raise
        raise _Ended(_received[0]) from None  # an extension that was loading has made it an ImportError
    finally:
        _stop_unwinding()
        if signal.SIGINT in _received:
            with contextlib.suppress(OSError):
                os.write(2, b"\n" * os.isatty(2) + b"farseal: interrupted\n")


@contextlib.contextmanager
def ending_at_once() -> Iterator[None]:
    """For a native call that may wait long, since Python runs no handler until it returns."""
    ours = _stop_unwinding()
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, _unwind)


@contextlib.contextmanager
def stop_requests(*others: signal.Signals) -> Iterator[int]:
    """SIGINT and SIGTERM are the normal way to end a server. Gives a descriptor that reads their numbers.

    They stay caught afterwards, so that none can cut a shutdown short.
    """
    readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writable)
    for number in (*STOPPING, *others):
        signal.signal(number, lambda *_: None)
    try:
        yield readable
    finally:
        signal.set_wakeup_fd(-1)
        os.close(readable)
        os.close(writable)
