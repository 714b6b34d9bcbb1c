"""Passes this process's signals on to the program in a guest."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from types import FrameType

from farseal.node import ComputeNode
from farseal.signals import ENDING, STOPPING

_PASSED_ON = (*ENDING, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)


@contextlib.contextmanager
def passed_on(node: ComputeNode) -> Iterator[None]:
    """Relays signals within the block. A second SIGINT or SIGTERM ends this process instead, so that a
    program that ignores the first can still be stopped."""
    before = {number: signal.getsignal(number) for number in map(int, _PASSED_ON)}
    was_asked_to_stop = False

    def pass_on(number: int, frame: FrameType | None) -> None:
        nonlocal was_asked_to_stop
        is_second = was_asked_to_stop and number in STOPPING
        was_asked_to_stop |= number in STOPPING
        if is_second or (number in ENDING and node.is_paused()):
            if callable(handler := before[number]):
                handler(number, frame)
            sys.exit(128 + number)
        node.send_signal(number)

    caught = [number for number, handler in before.items() if handler != signal.SIG_IGN]
    try:
        for number in caught:
            signal.signal(number, pass_on)
        yield
    finally:
        for number in caught:
            signal.signal(number, before[number])
