"""A small server for the tests of a sweep's hosts, and a client for it."""

import contextlib
import socket
import sys

import pytest

import linux_guest
from farseal.measuring.hosts import ServerProgram, free_port, hosted, listen_ip
from farseal.measuring.subject import Setup
from farseal.paging import Paging
from farseal.units import MIB
from running import needs_privilege

MARK = b"plain text page "

HOSTS = [
    pytest.param("run", marks=needs_privilege),
    "unikernel",
    pytest.param("linux-swap", marks=pytest.mark.long),
]

# Each request names one of its functions, with numbers for arguments.
SOURCE = f"""
import os, socket, sys, time
transport, ip, port, *words = sys.argv[1:]
pages = []

def page(number):
    return ({MARK!r} + b"%016d" % number) * 128

def fill(count):
    pages.extend(page(number) for number in range(count))

def right():
    return sum(each == page(number) for number, each in enumerate(pages))

def given():
    with open("note.txt") as note:
        return words, os.environ["GREETING"], note.read()

def fail(status):
    print("last \\x1b[2Jwords", flush=True)
    os._exit(status)

def fork():
    if child := os.fork():
        return child
    os.setsid()
    time.sleep(300)

def answer(request):
    name, *numbers = request.decode().split()
    return repr(globals()[name](*map(int, numbers))).encode()

print("starting", flush=True)
time.sleep(0.2)
server = socket.socket(type=socket.SOCK_STREAM if transport == "tcp" else socket.SOCK_DGRAM)
server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, transport == "tcp")
server.bind((ip, int(port)))
while transport == "udp":
    request, sender = server.recvfrom(100)
    server.sendto(answer(request), sender)
server.listen()
while True:
    with server.accept()[0] as client:
        client.sendall(answer(client.recv(100)))
"""


def program(host, transport="tcp", *words, ip=None, port=None, **more):
    port = port or free_port(transport)
    argv = [sys.executable, "-S", "-c", SOURCE, transport, ip or listen_ip(host), str(port), *words]
    return ServerProgram(argv, transport, port, **more)


def require(host):
    if host == "linux-swap":
        linux_guest.require_kernel()
        linux_guest.require(dmsetup="dmsetup")


@contextlib.contextmanager
def listening(host, server_program=None, **paging):
    require(host)
    setup = Setup(host, Paging(**{"local_bytes": 8 * MIB} | paging))
    with hosted(setup, server_program or program(host), 32 * MIB) as server:
        server.wait_until()
        yield server


def ask(server, request):
    """Tries once, so it fails unless the server really listens."""
    address = server.address
    with socket.socket(type=socket.SOCK_STREAM if address.scheme == "tcp" else socket.SOCK_DGRAM) as link:
        link.settimeout(120)
        link.connect((address.host, address.port))
        link.sendall(request.encode())
        return link.recv(1000).decode()
