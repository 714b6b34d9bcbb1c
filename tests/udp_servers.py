"""Loopback servers for the UDP tests."""

import contextlib
import select
import socket
import subprocess
import threading

import pytest

from farseal import native
from farseal_loadgen.address import Address
from farseal_loadgen.errors import LoadError
from helpers import require_feature


def bind(host):
    try:
        return Address(host, 0).bind()
    except LoadError as error:
        pytest.skip(str(error))


@contextlib.contextmanager
def scripted(answer=lambda datagram: [datagram], host="127.0.0.1", heard=None):
    """Yields the URL of a server that sends back `answer(datagram)`, and closes its socket on None.

    The list `heard` gets each datagram and its sender's port.
    """
    stop = threading.Event()

    def serve():
        while not stop.is_set():
            if select.select([server], [], [], 0.02)[0]:
                datagram, client = server.recvfrom(4096)
                if heard is not None:
                    heard.append((datagram, client[1]))
                if (replies := answer(datagram)) is None:
                    return server.close()
                for reply in replies:
                    server.sendto(reply, client)

    with bind(host) as server:
        url = str(Address(*server.getsockname()[:2]))
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield url
        finally:
            stop.set()
            thread.join()


@contextlib.contextmanager
def served(words, listen="udp://127.0.0.1:0", prefix=()):
    """Yields a `farseal serve` process, with its address as `url`."""
    require_feature(words.split()[0])
    command = [*prefix, native.built("bin/farseal"), "serve", *words.split(), "--listen", listen]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stdout.readline()
            assert "listening" in line, process.stderr.read()
            process.url = line.split()[-1]
            yield process
        finally:
            process.kill()


def client_of(url):
    client: socket.socket = Address.parse(url).connect()
    client.settimeout(30)
    return client
