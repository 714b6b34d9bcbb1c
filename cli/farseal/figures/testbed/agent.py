"""The far end of an ssh session. It does what it is told, and ends with everything that it has started."""

import contextlib
import dataclasses
import io
import json
import os
import queue
import signal
import socket
import threading
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from farseal import __version__, native
from farseal.doctor.nodes import memory_node
from farseal.errors import FarsealError
from farseal.figures import checks, vectors
from farseal.figures.measure_path import path_repeat
from farseal.figures.profiles import Settings
from farseal.figures.servers import Load, Server
from farseal.figures.store import Record
from farseal.figures.testbed.ssh import HEARTBEAT_SECONDS, MARK, PROTOCOL
from farseal.measuring.bridge import bridged
from farseal.memnode import service
from farseal.memnode.daemon import Daemon
from farseal.node import ComputeNode
from farseal_loadgen import remote
from farseal_loadgen.accounting import Fields
from farseal_loadgen.address import Address
from farseal_loadgen.errors import LoadError

_SILENCE_SECONDS = 12 * HEARTBEAT_SECONDS
_UNWINDING_SECONDS = 5
_ABANDON_AFTER_NS = 120 * 10**9
_PROBE_NS = 5 * 10**9
_ECHO_TRIES, _ECHO_SECONDS = 8, 0.25


class Agent:
    """Each public method is a call. The first group is for any machine, and the others each for one role."""

    survey = staticmethod(checks.survey)
    vector_bytes = staticmethod(vectors.index_bytes)
    vector_problems = staticmethod(vectors.problems)

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self._started: dict[Server, contextlib.ExitStack] = {}
        self._nodes: dict[Server, ComputeNode] = {}
        self._loads: dict[Server, Load] = {}
        self._tenant: Path | None = None

    def ping(self) -> None:
        pass

    def unbuilt(self, files: Sequence[str]) -> list[str]:
        problems = []
        for file in files:
            try:
                native.built(file)
            except FarsealError as error:
                problems.append(str(error))
        return problems

    def hold_secret(self, secret: str) -> None:
        """In a file with no name, which is both a tenants file and a credential, and ends with us."""
        file = os.memfd_create("farseal-tenant")
        os.fchmod(file, 0o600)
        os.write(file, f"format 1\nfigures {secret}\n".encode())
        self._tenant = Path(f"/proc/{os.getpid()}/fd/{file}")

    def stop(self, server: Server) -> None:
        self._nodes.pop(server, None)
        self._loads.pop(server, None)
        self._started.pop(server, contextlib.ExitStack()).close()

    # The memory node.

    def start_memory_node(self, listen: str, size_bytes: int) -> str:
        service.raise_limits()
        daemon = Daemon(listen, size_bytes, None, self._tenant, _ABANDON_AFTER_NS)
        self._stack.callback(daemon.close)
        return daemon.url

    # The compute node.

    def memory_node_problem(self, url: str) -> str | None:
        service.raise_limits()
        found = memory_node(url, self._tenant, _PROBE_NS)
        return f"{found.detail}; {found.fix}" if found.status == "fail" else None

    def start_echo(self, host: str) -> int:
        """Returns the port, which answers a few datagrams."""
        bound = Address(host, 0).bind()
        bound.settimeout(30)

        def echo() -> None:
            with bound, contextlib.suppress(OSError):
                for _ in range(_ECHO_TRIES):
                    bound.sendto(*bound.recvfrom(64))

        port: int = bound.getsockname()[1]
        threading.Thread(target=echo, daemon=True).start()
        return port

    def path_repeat(self, name: str, settings: Settings) -> Record:
        return path_repeat(name, dataclasses.replace(settings, credential=self._tenant))

    def start_server(self, server: Server, settings: Settings, host: str) -> int:
        """Returns its port, once its data is loaded."""
        with contextlib.ExitStack() as stack:
            bound = stack.enter_context(Address(host, 0).bind())
            node = stack.enter_context(server.node(dataclasses.replace(settings, credential=self._tenant)))
            node.wait_until_serving()
            stack.enter_context(bridged(node, bound))
            self._keep(server, stack)
        self._nodes[server] = node
        return int(bound.getsockname()[1])

    def counters(self, server: Server) -> dict[str, int]:
        self._nodes[server].check_alive()
        return self._nodes[server].counters()

    # The load machine.

    def echo_problem(self, address: Address) -> str | None:
        problem = f"nothing came back in {_ECHO_TRIES * _ECHO_SECONDS:g} s"
        try:
            with address.connect() as connected:
                connected.settimeout(_ECHO_SECONDS)
                for _ in range(_ECHO_TRIES):
                    with contextlib.suppress(socket.timeout):
                        connected.send(MARK)
                        if connected.recv(64) == MARK:
                            return None
        except (OSError, LoadError) as error:
            problem = getattr(error, "strerror", None) or str(error)
        return problem

    def connect(self, server: Server, settings: Settings, address: Address, configure_nic: bool) -> None:
        load = (address, server.app, server.workload(settings), settings.seed)
        with contextlib.ExitStack() as stack:
            connected = remote.connect(native.library(), *load, configure_nic=configure_nic)
            self._loads[server] = stack.enter_context(connected)
            self._keep(server, stack)

    def peak(self, server: Server, duration_ns: int) -> float:
        return self._loads[server].peak(duration_ns)

    def measure(self, server: Server, rate_rps: float, duration_ns: int) -> Fields:
        with contextlib.redirect_stderr(io.StringIO()):  # the point itself says if the generator fell behind
            return self._loads[server].measure(rate_rps, duration_ns)

    def wrong_replies(self, server: Server) -> int:
        return self._loads[server].wrong_replies

    def _keep(self, server: Server, stack: contextlib.ExitStack) -> None:
        self._started[server] = self._stack.enter_context(stack.pop_all())


def _listen(connection: Connection, calls: "queue.SimpleQueue[Any]") -> None:
    """Ends the process when the command has ended, or has been silent as it is if its machine has gone."""
    try:
        with contextlib.suppress(EOFError, OSError):
            while connection.poll(_SILENCE_SECONDS):
                if (call := connection.recv()) is not None:
                    calls.put(call)
    finally:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
        time.sleep(_UNWINDING_SECONDS)
        os._exit(1)  # a native call is holding the signal up, and our children die with us


def serve() -> None:
    connection, replies = Connection(os.dup(0), writable=False), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def reply(**fields: Any) -> None:
        replies.write(MARK + json.dumps(fields).encode() + b"\n")
        replies.flush()

    calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(connection, calls), daemon=True).start()
    reply(result={"farseal": __version__, "protocol": PROTOCOL})
    with contextlib.ExitStack() as stack:
        agent = Agent(stack)
        while True:
            name, arguments = calls.get()
            try:
                result = getattr(agent, name)(*arguments)
            except (FarsealError, LoadError, OSError) as error:
                reply(error=str(error))
            else:
                reply(result=result)
