"""Servers, relays and a name server for the SMT tests, all on loopback."""

import contextlib
import select
import socket
import sys
import threading

from scapy.layers.dns import DNS, DNSRR

from farseal import native
from farseal.smt import Endpoint
from memnodes import Process


@contextlib.contextmanager
def in_background(step):
    stop = threading.Event()

    def loop():
        while not stop.is_set():
            step()

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def echo_server(certificates, address="smt://127.0.0.1:0", **options):
    def step():
        if event := server.next(0.02):
            server.respond(event, event.data)

    with (
        Endpoint(certificates / "server.pem", address, serves=True, **options) as server,
        in_background(step),
    ):
        yield server.url


@contextlib.contextmanager
def udp_service(answer):
    """`answer(datagram, sender)` gives what to send, and to whom. Yields the port."""

    def step():
        if select.select([own], [], [], 0.02)[0]:
            own.sendto(*answer(*own.recvfrom(65536)))

    with socket.socket(type=socket.SOCK_DGRAM) as own:
        own.bind(("127.0.0.1", 0))
        with in_background(step):
            yield own.getsockname()[1]


@contextlib.contextmanager
def tapped(url):
    """Yields a URL that leads one client to that server, and the datagrams that pass."""
    server, captured, clients = ("127.0.0.1", int(url.rpartition(":")[2])), [], []

    def relay(datagram, sender):
        captured.append(datagram)
        clients.extend({sender} - {server})
        return datagram, clients[-1] if sender == server else server

    with udp_service(relay) as port:
        yield f"smt://127.0.0.1:{port}", captured


def name_server(name, *records):
    def answer(datagram, sender):
        query = DNS(datagram)
        found = [
            DNSRR(rrname=name, type="TXT", rdata=strings)
            for strings in records
            if query.qd[0].qname == name.encode()
        ]
        return bytes(
            DNS(id=query.id, qr=1, aa=1, ra=1, rcode=0 if found else 3, qd=query.qd, an=found)
        ), sender

    return udp_service(answer)


class Listening(Process):
    """A `farseal` command that prints its URL."""

    def __init__(self, *words, prefix=()):
        super().__init__([native.built("bin/farseal"), *words], prefix)
        line = self.read_line()
        assert line.startswith("listening on"), self.errors()
        self.url = line.split()[-1]
        self.port = int(self.url.rpartition(":")[2])


def main(certificates, scheme, listen, server=None):
    """In a namespace: an echo server until its input ends, or a client that checks one."""
    address = f"{scheme}://{listen}"
    if server is None:
        with echo_server(certificates, address, timeout=30):
            print("listening", flush=True)
            sys.stdin.read()
        return
    with Endpoint(certificates / "client.pem", address, timeout=30) as client:
        session = client.connect(f"{scheme}://{server}")
        requests = [
            bytes([index]) * size for index, size in enumerate([1 << 20, 100_000, 0, *range(1, 20_000, 100)])
        ]
        ids = [client.call(session, request) for request in requests]
        print([client.wait(session, number) for number in ids] == requests)
