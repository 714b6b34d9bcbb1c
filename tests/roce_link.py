"""A stretch of cable between two QEMUs that records RoCE frames, and loses, repeats, delays or holds them."""

import contextlib
import random
import select
import socket
import threading
import time
from typing import NamedTuple

MOST_RECORDED = 100_000
WRITES, DATAGRAM = range(0x06, 0x0B), 0x64
REQUEST, REPLY, READY, DISCONNECT = 0x10, 0x13, 0x14, 0x15


class Frame(NamedTuple):
    is_for_node: bool
    data: bytes

    @property
    def is_roce(self):
        return self.data[12:14] == b"\x08\0" and self.data[23] == 17 and self.data[36:38] == b"\x12\xb7"

    @property
    def opcode(self):
        return self.data[42]

    @property
    def message(self):
        """Its type, if it is a connection manager's."""
        return self.data[79] if self.opcode == DATAGRAM else None


class Link:
    """The compute node's QEMU connects to `path`. The chances apply to every RoCE frame."""

    def __init__(self, cable, path, loss=0.0, duplication=0.0, delay=0.0):
        self.path, self._chances = path, (loss, duplication, delay)
        self.recorded, self.other_bytes = [], 0
        self.holds = lambda _frame: False
        self.held = []
        self._random, self._delayed, self._lock = random.Random(1), [], threading.Lock()
        self._node, self._listener = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
        self._node.connect(str(cable))
        self._listener.bind(str(path))
        self._listener.listen()
        self._unsent = {True: bytearray(), False: bytearray()}
        self._is_closing = False
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._is_closing = True
        self._thread.join()
        self._node.close()
        self._listener.close()

    def messages(self, kind):
        return [frame for frame in self.recorded if frame.message == kind]

    def deliver(self, frame):
        with self._lock:
            self._unsent[frame.is_for_node] += len(frame.data).to_bytes(4, "big") + frame.data

    def _carry(self, frame):
        if not frame.is_roce:
            self.other_bytes += len(frame.data)
            return self.deliver(frame)
        if len(self.recorded) < MOST_RECORDED:
            self.recorded.append(frame)
        if self.holds(frame):
            return self.held.append(frame)
        is_lost, is_repeated, is_delayed = (self._random.random() < chance for chance in self._chances)
        if is_repeated or is_delayed:
            self._delayed.append((time.monotonic() + self._random.choice([0, 0.001, 0.02]), frame))
        return None if is_lost or is_delayed else self.deliver(frame)

    def _run(self):
        while not select.select([self._listener], [], [], 0.05)[0]:
            if self._is_closing:
                return
        with self._listener.accept()[0] as machine, contextlib.suppress(ConnectionError):
            self._forward({True: self._node, False: machine})

    def _forward(self, ends):
        """`ends` and the buffers are keyed by whether frames are for the node."""
        unread = {True: b"", False: b""}
        while not self._is_closing:
            full = [end for key, end in ends.items() if self._unsent[key]]
            readable = select.select(ends.values(), full, [], 0.001 if self._delayed else 0.05)[0]
            for is_for_node in (key for key in ends if ends[not key] in readable):
                if not (piece := ends[not is_for_node].recv(1 << 16)):
                    return
                data = unread[is_for_node] + piece
                while len(data) >= (end := 4 + int.from_bytes(data[:4], "big")):
                    self._carry(Frame(is_for_node, data[4:end]))
                    data = data[end:]
                unread[is_for_node] = data
            for due in [each for each in self._delayed if each[0] <= time.monotonic()]:
                self._delayed.remove(due)
                self.deliver(due[1])
            for key, end in ends.items():
                with self._lock, contextlib.suppress(BlockingIOError):
                    if self._unsent[key]:
                        del self._unsent[key][: end.send(self._unsent[key], socket.MSG_DONTWAIT)]
