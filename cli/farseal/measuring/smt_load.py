"""The load generator over an SMT session."""

import ctypes
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from farseal import native
from farseal.command_line.smt_options import SmtOptions
from farseal.smt import Endpoint
from farseal_loadgen.address import Address
from farseal_loadgen.generator import PointOptions
from farseal_loadgen.probe import check_server
from farseal_loadgen.remote import RemoteGenerator
from farseal_loadgen.timestamps import Stamper
from farseal_loadgen.udp import UdpTarget
from farseal_loadgen.workloads import Workload

_DEADLINE_SECONDS = 6  # longer than SMT's 5 s timeout, to tell a silent server from an overloaded one


class _Session(UdpTarget):
    """An SMT session as the generator's target. It also has the socket methods that check_server() calls."""

    def __init__(self, client: Endpoint, session: int, duplicate: socket.socket) -> None:
        super().__init__(native.library(), [duplicate], Stamper.TRANSPORT)
        self._client, self._session, self._seconds = client, session, 0.0

    def _start(self, client: int) -> int | None:
        arguments = (self._client.handle, ctypes.c_uint64(self._session), ctypes.c_void_p(client))
        runner: int | None = native.call("farseal_udp_start_on_smt", ctypes.c_void_p, *arguments)
        return runner

    def dropped_replies(self) -> int:
        return 0  # SMT retransmits lost replies

    def settimeout(self, seconds: float) -> None:
        self._seconds = seconds

    def send(self, request: bytes) -> None:
        self._client.call(self._session, request)

    def recv(self, _most_bytes: int) -> bytes:
        event = self._client.next(self._seconds)
        if event is None or event.kind != "response":
            raise TimeoutError
        return event.data


@contextmanager
def connect(
    smt: SmtOptions, address: Address, app: str, workload: Workload, seed: int, options: PointOptions
) -> Iterator[RemoteGenerator]:
    """Raises unless a server is there that holds the workload's data."""
    with (
        smt.client(address, _DEADLINE_SECONDS) as client,
        socket.socket(fileno=os.dup(client.fileno())) as duplicate,
    ):
        session = _Session(client, smt.connect(client, address), duplicate)
        check_server(session, address, app, workload)
        yield RemoteGenerator(native.library(), session, address, workload, seed, options)
