"""A server's program, and what a sweep can ask of the server once some host has started it."""

import abc
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from ipaddress import ip_address

from farseal.errors import FarsealError
from farseal.guests.network import LOOPBACK, Port
from farseal.measuring.hosts.output import Output, tail
from farseal.measuring.server_facts import ServerFacts
from farseal_loadgen.address import Address

ANY_IP = "0.0.0.0"

_LOOK_SECONDS = 0.02
_NOTICE_SECONDS = 20
_PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class ServerProgram:
    argv: Sequence[str]
    transport: str  # "tcp" or "udp"
    port: int  # that the program itself listens on
    files: Sequence[str] = ()  # for a guest, each as --file takes it
    env: Sequence[str] = ()  # NAME=VALUE. A guest has only these, and `run` adds them to our own
    connections: int = 0  # that it will get, so that a guest has RAM for their buffers

    @property
    def name(self) -> str:
        return os.path.basename(self.argv[0])


def listen_ip(host: str) -> str:
    """The address for the program to listen on. QEMU leads only this machine's loopback to a guest."""
    return LOOPBACK if host == "run" else ANY_IP


def free_port(transport: str) -> int:
    with socket.socket(type=socket.SOCK_STREAM if transport == "tcp" else socket.SOCK_DGRAM) as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def describe_end(status: int) -> str:
    """`status` is as a shell gives it."""
    if status - 128 in signal.valid_signals():
        return f"was ended by a signal ({signal.strsignal(status - 128)})"
    return f"ended with status {status}"


class HostedServer(abc.ABC):
    """A program that has been started. It may not listen yet."""

    def __init__(self, program: ServerProgram, port: int, output: Output) -> None:
        self.address = Address(LOOPBACK, port, program.transport)
        self._program = program
        self._output = output

    @abc.abstractmethod
    def counters(self) -> dict[str, int]:
        """Pages so far: at least `fetches` and `writebacks`."""

    @abc.abstractmethod
    def facts(self) -> ServerFacts:
        """Call it once the server listens."""

    @abc.abstractmethod
    def _cause_of_end(self) -> str | None:
        """A clause that says how the server has ended, or None while it lives."""

    @abc.abstractmethod
    def _listeners(self) -> list[Port]:
        """The ports that the program listens on, as it sees them."""

    def _reaches(self, ip: str) -> bool:
        """Whether self.address leads to a socket that the program has bound to `ip`."""
        return not ip_address(ip).is_loopback

    def _printed(self) -> str:
        return self._output.text()

    def check_alive(self) -> None:
        self._output.trim()
        if cause := self._cause_of_end():
            raise self._failure(cause)

    def is_listening(self) -> bool:
        """Asks the server's kernel, since QEMU accepts a connection whether or not its guest will."""
        return any(self._reaches(port.address) for port in self._listeners() if self._is_wanted(port))

    def wait_until(
        self, answers: Callable[[], bool] | None = None, patience_seconds: float = _PATIENCE_SECONDS
    ) -> None:
        """Waits until the program listens, and then until `answers`. So `answers` meets no other server."""
        start, notice_seconds, listens = time.monotonic(), _NOTICE_SECONDS, False
        while True:
            self.check_alive()
            listens = listens or self.is_listening()
            if listens and (answers is None or answers()):
                return
            waited = time.monotonic() - start
            if waited > min(patience_seconds, notice_seconds):
                state = f"{self._program.name} does not answer" if listens else self._why_not_listening()
                if waited > patience_seconds or (not listens and self._is_out_of_reach()):
                    raise self._failure(f"after {waited:.0f} s, {state}")
                print(f"farseal: still waiting after {waited:.0f} s: {state}", file=sys.stderr)
                notice_seconds *= 3
            time.sleep(_LOOK_SECONDS)

    def _is_wanted(self, port: Port) -> bool:
        return (port.protocol, port.number) == (self._program.transport, self._program.port)

    def _is_out_of_reach(self) -> bool:
        """Whether the program has the right port, but only on addresses that we cannot reach."""
        ours = [port for port in self._listeners() if self._is_wanted(port)]
        return bool(ours) and not any(self._reaches(port.address) for port in ours)

    def _why_not_listening(self) -> str:
        program = self._program
        ip = LOOPBACK if self._reaches(LOOPBACK) else ANY_IP
        others = sorted({f"{protocol} {address}:{number}" for protocol, address, number in self._listeners()})
        instead = f", but on {', '.join(others)}" if others else ""
        return f"{program.name} does not listen on {program.transport} {ip}:{program.port}{instead}"

    def _failure(self, cause: str) -> FarsealError:
        printed = tail(self._printed())
        return FarsealError(f"{cause}. Its output ends:\n{printed}" if printed else cause)
