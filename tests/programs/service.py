"""A service with far data that speaks to its manager through libsystemd. Its status tells what happened."""

import ctypes
import os
import signal
import sys

systemd = ctypes.CDLL("libsystemd.so.0")
SIGNALS = [signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2]


def notify(text):
    assert systemd.sd_notify(0, text.encode()) > 0


def check(data):
    assert all(piece.count(piece[0]) == len(piece) for piece in data)


signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
data = [bytes([number]) * (1 << 20) for number in range(1, 13)]
has_watchdog = systemd.sd_watchdog_enabled(0, None)
stored = systemd.sd_listen_fds(0)
notify(f"READY=1\nSTATUS=watchdog {has_watchdog}, stored {stored}")
while True:
    notify("WATCHDOG=1")
    received = signal.sigtimedwait(SIGNALS, 1)
    match received and received.si_signo:
        case signal.SIGHUP:
            notify("RELOADING=1")
            check(data)
            notify("READY=1\nSTATUS=reloaded")
        case signal.SIGUSR1:
            kept = ctypes.c_int(os.memfd_create("kept"))
            assert systemd.sd_pid_notify_with_fds(0, 0, b"FDSTORE=1", ctypes.byref(kept), 1) > 0
            assert systemd.sd_notify_barrier(0, ctypes.c_uint64(60_000_000)) > 0
            notify("STATUS=past the barrier")
        case signal.SIGUSR2:  # hands over to a child
            reading, writing = os.pipe()
            if child := os.fork():
                notify(f"MAINPID={child}")
                os._exit(0)
            os.close(writing)
            os.read(reading, 1)
            notify("STATUS=handed over")
        case signal.SIGTERM:
            notify("STOPPING=1")
            check(data)
            again = signal.sigtimedwait([signal.SIGTERM], 0.1)
            sys.exit(9 if again else 7)
