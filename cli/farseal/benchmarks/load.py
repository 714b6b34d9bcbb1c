"""Compares the load generator's peak rate with that of a bare sendmmsg/recvmmsg loop, on one echo server."""

import os
import socket
import statistics
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from farseal import child, native
from farseal.benchmarks.programs import QUICK, Cases
from farseal.errors import FarsealError
from farseal.measuring.sweeping import remote_generator
from farseal_loadgen.address import UdpAddress
from farseal_loadgen.generator import CLOSED_LOOP_WINDOW

_REPEATS = 1 if QUICK else 9
_REPEAT_NS = 800_000_000


def run() -> Cases:
    with echo_server() as address, _off_the_servers_core():
        rounds = [{"generator": _generator(address), "floor": _floor(address)} for _ in range(_REPEATS)]
    return {
        case: {"value": round(statistics.median(rates[case] for rates in rounds)), "unit": "rps"}
        for case in rounds[0]
    }


@contextmanager
def echo_server() -> Iterator[UdpAddress]:
    with UdpAddress("127.0.0.1", 0).bind() as bound, _bare(bound, "echo") as server:
        try:
            os.sched_setaffinity(server.pid, {max(os.sched_getaffinity(0))})
            yield UdpAddress(*bound.getsockname())
        finally:
            server.kill()


@contextmanager
def _off_the_servers_core() -> Iterator[None]:
    """Both clients inherit this affinity. The bare loop never yields, so it needs a core to itself."""
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus - {max(cpus)} or cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cpus)


def _bare(own: socket.socket, *arguments: str) -> "subprocess.Popen[bytes]":
    argv = [str(native.built("libexec/bench-load-bare")), *arguments]
    return child.start(argv, stdin=own.fileno(), stdout=subprocess.PIPE)


def _generator(address: UdpAddress) -> float:
    # The socket is closed after each turn: while any socket asks for timestamps, the bare loop pays for them.
    with remote_generator(str(address), "echo", 0, seed=1) as generator:
        rate = generator.peak(_REPEAT_NS)
    if generator.wrong_replies:
        raise FarsealError(f"{generator.wrong_replies:,} replies had the wrong content")
    return rate


def _floor(address: UdpAddress) -> float:
    with (
        address.connect() as connected,
        _bare(connected, "floor", str(CLOSED_LOOP_WINDOW), str(_REPEAT_NS)) as loop,
    ):
        output, _ = loop.communicate()
    if loop.returncode != 0:
        raise FarsealError(f"the bare loop ended with status {loop.returncode}")
    return float(output)
