"""Compute nodes in processes of their own, and a network between two of them that a test steps through."""

import ast
import contextlib
import os
import select
import socket
import sys
import threading

from helpers import STOPPED
from memnodes import Process

PAGES = 700

# It evaluates each line, and answers with the value or the error's text.
_PEER = """
import sys
import numpy as np
from farseal.errors import FarsealError
from farseal.handoff import Monitor

def pattern(region, seed):
    return np.arange(region.array().size // 8, dtype="u8") * 7 + seed

def fill(region, seed):
    region.array("u8")[:] = pattern(region, seed)

def holds(region, seed):
    return bool((region.array("u8") == pattern(region, seed)).all())

for line in sys.stdin:
    try:
        value = eval(line)
    except FarsealError as error:
        value = f"error: {error}"
    print(repr(value if isinstance(value, (int, str, tuple)) else None), flush=True)
"""


class Peer(Process):
    """Its monitor is `monitor`, and the region of the moment `region`."""

    def __init__(self, authority_url, machine_file, **paging):
        super().__init__(
            [sys.executable, "-c", _PEER], env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        )
        self.name = machine_file.stem
        paging = {"local": "512K", "timeout": "30s", **paging}
        self.refusal = self.ask(
            f"(monitor := Monitor({authority_url!r}, {str(machine_file)!r}, 'tcp://127.0.0.1:0', **{paging}))"
        )
        self.url = None if self.refusal else self.ask("monitor.url")

    def start(self, expression):
        print(expression, file=self.process.stdin, flush=True)

    def answer(self):
        line = self.read_line()
        assert line, self.errors()
        return ast.literal_eval(line)

    def ask(self, expression):
        self.start(expression)
        return self.answer()

    def make(self, seed):
        assert self.ask(f"fill(region := monitor.create({PAGES * 4096}), {seed})") is None

    def start_receiving(self, seconds=60):
        assert self.ask("(region := monitor.expect()).state") == "waiting"
        self.start(f"region.receive({seconds})")

    def start_sending(self, receiver, url=None, **flags):
        self.start(f"region.send({receiver.name!r}, {url or receiver.url!r}, **{flags})")

    def give(self, receiver, **flags):
        receiver.start_receiving()
        self.start_sending(receiver, **flags)
        assert (self.answer(), receiver.answer()) == (None, None)

    @property
    def state(self):
        return self.ask("region.state")

    def counter(self, name):
        return self.ask(f"region.counter({name!r})")

    def holds(self, seed):
        return self.ask(f"holds(region, {seed})") is True

    def can_write(self, seed):
        return self.ask(f"fill(region, {seed})") is None and self.holds(seed)

    def last_words(self, expression):
        self.start(expression)
        assert self.process.wait(60) == STOPPED, self.errors()
        return self.errors()


class Wire:
    """A relay. In its first connection, a turn lasts until the other side speaks.

    `meddle(turn, offset, data)` gives the bytes to pass on, or None to cut the connection. Turns count
    from 0, and the even ones are the sender's. Later connections pass untouched while `is_open`.
    """

    def __init__(self, url, meddle=lambda turn, offset, data: data):
        self._address = ("127.0.0.1", int(url.rpartition(":")[2]))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        self.is_open = True
        self.turns = []  # the bytes of each
        self._ends = []
        self._threads = [threading.Thread(target=self._accept, args=(meddle,))]
        self._threads[0].start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        for end in self._ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()
        self._listener.close()

    def hang_up_on_sender(self):
        self._ends[0].shutdown(socket.SHUT_RDWR)

    def _accept(self, meddle):
        with contextlib.suppress(OSError):
            while True:
                caller, _ = self._listener.accept()
                self._threads.append(threading.Thread(target=self._relay, args=(caller, meddle)))
                self._threads[-1].start()
                meddle = None

    def _relay(self, caller, meddle):
        with contextlib.suppress(OSError), caller, socket.create_connection(self._address) as callee:
            ends = (caller, callee)
            for end in ends:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._ends += ends
            while (meddle or self.is_open) and (ready := select.select(ends, [], [], 60)[0]):
                side = ends.index(ready[0])
                data = ends[side].recv(1 << 18)
                if data and meddle:
                    if len(self.turns) % 2 == side:
                        self.turns.append(bytearray())
                    self.turns[-1] += data
                    data = meddle(len(self.turns) - 1, len(self.turns[-1]) - len(data), data) or None
                if not data:
                    return
                ends[1 - side].sendall(data)
