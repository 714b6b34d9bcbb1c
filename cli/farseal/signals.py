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


class _Ended(SystemExit):
    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.number = number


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
    received: list[int] = []

    def unwind(number: int, _frame: FrameType | None) -> None:
        received.append(number)
        raise _Ended(number)

    sys.unraisablehook = _resend_if_lost
    for number in ENDING:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, unwind)
    try:
        yield
    except Exception:
        if not received:
            raise
        raise _Ended(received[0]) from None  # an extension that was loading has made it an ImportError
    finally:
        for number in ENDING:
            if signal.getsignal(number) is unwind:
                signal.signal(number, signal.SIG_DFL)
        if signal.SIGINT in received:
            with contextlib.suppress(OSError):
                os.write(2, b"\n" * os.isatty(2) + b"farseal: interrupted\n")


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
