"""`loopback.N` and `nic.N` of `farseal bench guest`: what a request costs with N connections open."""

import contextlib
import resource
import socket
import statistics
import subprocess
from collections.abc import Iterator, Sequence
from typing import IO

from farseal import child, native
from farseal.errors import FarsealError
from farseal.guests.network import LOOPBACK
from farseal.measuring.drift import without_drift

COUNTS = (10, 1000)

_WORD_BYTES = 8
_PATIENCE_SECONDS = 60


@contextlib.contextmanager
def _booted(options: Sequence[str], *arguments: str) -> Iterator[IO[bytes]]:
    """The output of bench/connections.cc, in a guest with the default kernel memory."""
    program = str(native.built("libexec/bench-connections"))
    argv = [*native.command(), "boot", *options, "--", program, *arguments]
    with child.start(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            yield process.stdout
        finally:
            process.terminate()


def _loopback_ns(connections: int, requests: int) -> float:
    with _booted([], str(connections), str(requests)) as output:
        if not (line := output.readline()):
            raise FarsealError(f"a guest could not serve {connections} connections of its own")
        return int(line)


def _ask(client: socket.socket) -> int:
    client.sendall(bytes(_WORD_BYTES))
    if len(answer := client.recv(_WORD_BYTES)) != _WORD_BYTES:
        raise FarsealError("a guest dropped one of its connections")
    return int.from_bytes(answer, "little")


def _nic_ns(connections: int, requests: int) -> float:
    with socket.create_server((LOOPBACK, 0)) as probe:
        address = probe.getsockname()
    with _booted(["--forward", f"tcp:{address[1]}:7"], "serve") as output, contextlib.ExitStack() as stack:
        if not output.readline():
            raise FarsealError("the guest that was to serve connections ended early")
        clients = []
        for _ in range(connections):
            clients.append(stack.enter_context(socket.create_connection(address, _PATIENCE_SECONDS)))
            _ask(clients[-1])
        return statistics.median(_ask(clients[number % connections]) for number in range(requests))


def request_costs(requests: int, repeats: int) -> dict[str, float]:
    """Nanoseconds: on the loopback of both ends, and through the NIC of the server alone."""
    soft, hard = limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(max(soft, 2 * max(COUNTS)), hard), hard))  # QEMU's too
    samples: dict[str, list[float]] = {}
    try:
        for _ in range(repeats):
            for way, measure in (("loopback", _loopback_ns), ("nic", _nic_ns)):
                for count in COUNTS:
                    samples.setdefault(f"{way}.{count}", []).append(measure(count, requests))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    return without_drift(samples, statistics.geometric_mean)
