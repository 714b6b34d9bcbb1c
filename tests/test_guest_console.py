"""A guest's console reaches standard error whole."""

import os
import random
import socket
import threading

from farseal.guests import qemu


def test_a_full_non_blocking_stream_loses_nothing(monkeypatch):
    (reading, writing), (console, guest) = os.pipe(), socket.socketpair()
    os.set_blocking(writing, False)
    filler = b"." * os.write(writing, b"." * (1 << 20))
    text = random.Random(1).randbytes(10_000)
    with guest:
        guest.sendall(text)
    was_full, write = threading.Event(), os.write

    def noting_write(descriptor, data):
        try:
            return write(descriptor, data)
        except BlockingIOError:
            was_full.set()
            raise

    def forward():
        qemu._forward(console, writing, lambda: False)
        os.close(writing)

    monkeypatch.setattr(os, "write", noting_write)
    threading.Thread(target=forward, daemon=True).start()
    assert was_full.wait(60)
    with open(reading, "rb") as stream:
        assert stream.read() == filler + text
