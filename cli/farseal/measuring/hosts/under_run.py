"""A server on this machine's Linux, paged by `farseal run`."""

import contextlib
import dataclasses
import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterator
from ipaddress import ip_address
from pathlib import Path

from farseal import child, jobs
from farseal.commands.run import supervisor_command
from farseal.errors import FarsealError
from farseal.guests.network import LOOPBACK, Port, check_free
from farseal.measuring.hosts import socket_tables
from farseal.measuring.hosts.cores import Cores
from farseal.measuring.hosts.output import Output
from farseal.measuring.hosts.server import HostedServer, ServerProgram, describe_end
from farseal.measuring.server_facts import ServerFacts, pager_facts
from farseal.packing.placing import Placing
from farseal.paging import Paging

_END_SECONDS = 10
_NOT_STARTED = (1, 126, 127)  # the supervisor's statuses


def family(pid: int) -> list[int]:
    """The process, and those that descend from it."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            parent = Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2].split()[1]
            children.setdefault(int(parent), []).append(int(name))
    found = [pid]
    for each in found:
        found += children.pop(each, [])
    return found


def _socket_inodes(pid: int) -> Iterator[int]:
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                kind, _, inode = os.readlink(f"/proc/{pid}/fd/{descriptor}").partition(":")
                if kind == "socket":
                    yield int(inode.strip("[]"))


def _socket_rows() -> Iterator[str]:
    for table in socket_tables.TABLES:
        with contextlib.suppress(FileNotFoundError), open(f"/proc/net/{table}") as rows:  # IPv6 may be off
            yield from (f"{table}:{row}" for row in rows)


class _Server(HostedServer):
    def __init__(
        self, program: ServerProgram, output: Output, paging: Paging, command: "subprocess.Popen[bytes]"
    ) -> None:
        super().__init__(program, program.port, output)
        self._paging = paging
        self._command = command

    def counters(self) -> dict[str, int]:
        counters = {name: value for name, value in self._stats().items() if isinstance(value, int)}
        del counters["format"]
        return counters

    def facts(self) -> ServerFacts:
        facts = pager_facts("run", self._paging, self._stats()["crypto"], self.counters())
        return dataclasses.replace(facts, accelerator="native")

    def is_listening(self) -> bool:
        if not super().is_listening():
            return False
        for port in filter(self._is_wanted, self._listeners()):
            if not ip_address(port.address).is_loopback:
                print(
                    f"farseal: warning: {self._program.name} listens on {port.address}, where other machines"
                    f" can reach it; {LOOPBACK} is enough",
                    file=sys.stderr,
                )
                break
        return True

    def end(self) -> None:
        """Kills the program first, so that the supervisor completes --stats and --trace."""
        with contextlib.ExitStack() as stack:
            handles = {}
            for pid in family(self._command.pid) if self._command.poll() is None else ():
                with contextlib.suppress(ProcessLookupError):
                    handles[pid] = os.pidfd_open(pid)
                    stack.callback(os.close, handles[pid])
            if (status := jobs.read(self._command.pid)) and status["program"] in handles:
                with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                    signal.pidfd_send_signal(handles[status["program"]], signal.SIGKILL)
                    self._command.wait(_END_SECONDS)
            self._command.kill()
            self._command.wait()
            for handle in handles.values():  # the next server may need the same port
                select.select([handle], [], [], _END_SECONDS)

    def _stats(self) -> jobs.Reading:
        if status := jobs.read(self._command.pid):
            return dict(status["counters"])
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._command.wait(_END_SECONDS)
        self.check_alive()
        raise self._failure(f"the supervisor of {self._program.name} does not give its counters")

    def _cause_of_end(self) -> str | None:
        if (status := self._command.poll()) is None:
            return None
        return f"{self._program.name} {describe_end(status if status >= 0 else 128 - status)}"

    def _failure(self, cause: str) -> FarsealError:
        """If the supervisor could not start the program, its own message is the whole story."""
        printed = self._printed().strip()
        if self._command.returncode in _NOT_STARTED and printed.startswith("farseal: "):
            return FarsealError(printed.removeprefix("farseal: "))
        return super()._failure(cause)

    def _listeners(self) -> list[Port]:
        """Only the job's own, in case another program has taken the port since it was found free."""
        everybodys = socket_tables.listeners("".join(_socket_rows()))
        ours = {inode for pid in family(self._command.pid) for inode in _socket_inodes(pid)}
        return [port for inode, port in everybodys.items() if inode in ours]

    def _reaches(self, ip: str) -> bool:
        return ip == LOOPBACK or ip_address(ip).is_unspecified


@contextlib.contextmanager
def started(program: ServerProgram, paging: Paging, cores: Cores, output: Output) -> Iterator[HostedServer]:
    placings = {file: Placing.parse(file, "--file", "scratch") for file in program.files}
    if renamed := [file for file, each in placings.items() if each.guest or not os.path.exists(each.host)]:
        raise FarsealError(f"there is no file {renamed[0]}; under --host run every file keeps its own path")
    check_free([Port(program.transport, LOOPBACK, program.port)])
    supervisor, *words = supervisor_command(paging, list(program.argv))
    command = child.start(
        [supervisor, "--no-orphans", *words],
        cores.all_but_generator,
        stdin=subprocess.DEVNULL,
        stdout=output.descriptor,
        stderr=output.descriptor,
        env={**os.environ, **dict(variable.partition("=")[::2] for variable in program.env)},
    )
    server = _Server(program, output, paging, command)
    try:
        yield server
    finally:
        server.end()
