"""What the load generator reads: a server's answers to its probes, captures and addresses."""

import contextlib
import errno
import os

from python_harness import instrumented, main

with instrumented():
    from farseal_loadgen import probe
    from farseal_loadgen.address import Address
    from farseal_loadgen.errors import LoadError
    from farseal_loadgen.workloads import ArrayWorkload, EchoWorkload


class Server:
    """Stands for a socket. Its datagrams are the input's pieces, each after a byte that describes it."""

    def __init__(self, data):
        self._rest, self._id = data, b""

    def settimeout(self, _seconds):
        pass

    def send(self, request):
        self._id = request[8:16]

    def recv(self, _most_bytes):
        if not self._rest:
            raise OSError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))
        size, is_late, has_own_id = self._rest[0] & 63, self._rest[0] & 64, self._rest[0] & 128
        datagram, self._rest = self._rest[1 : 1 + size], self._rest[1 + size :]
        if is_late:
            raise TimeoutError
        return datagram if has_own_id or size < 16 else datagram[:8] + self._id + datagram[16:]


def replies(data):
    for workload in (ArrayWorkload(1 << 20, 1), EchoWorkload()):
        with contextlib.suppress(LoadError):
            probe.check_server(Server(data), Address("server", 1), "array", workload)


def datagram(data):
    """scapy is slow to import, so only this reader pays for it."""
    with instrumented():
        from farseal_loadgen import layers, smt_layers  # noqa: F401
    from scapy.config import conf

    conf.debug_dissector = True  # or scapy would hide a layer's exception
    packet = layers.DatagramGuesser(data)
    assert bytes(packet) == data
    packet.summary()
    packet.answers(packet)


def addresses(data):
    with contextlib.suppress(LoadError):
        address = Address.parse(os.fsdecode(data), ("udp", "smt+ip", "smt"))
        assert address.host
        assert 0 <= address.port < 1 << 16


main(replies, datagram, addresses)
