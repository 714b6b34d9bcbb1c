"""Finds running jobs, and talks to their status sockets (launch/status_socket.h).

Any user can listen on a name like a job's. So the kernel is asked who answers, a job can claim only
processes that are related to that one, and an answer is checked before it is used."""

import contextlib
import itertools
import json
import os
import re
import socket
import struct
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from farseal import network_namespaces, processes
from farseal.errors import FarsealError

KINDS = ("run", "boot", "serve", "disk", "swap")

_LISTENER = re.compile(
    r"^\S+ \S+ \S+ 00010000 \S+ \S+ +\d+ @(farseal-job-1 ([1-9]\d{0,7}) (\d{1,8}) \d+)$", re.M | re.A
)
# The names of a job's exporter, and of what is left of a daemon's command. They are nobody's children.
_DETACHED_HELPER = re.compile(r"(?:metrics|farseal):(\d+)", re.A)
_PATIENCE_SECONDS = 2
_LONGEST_LINE = 1 << 16
_NUMBERS = ("now_ns", "server", "program", "processes", "size_bytes", "fetch_sum_ns")
_COUNTERS = {"faults", "fetches", "writebacks", "cap_bytes", "local_bytes", "outside_bytes", "remote_bytes"}

Reading = dict[str, Any]


class NoAnswerError(FarsealError):
    """The job lives, but gave no status."""


class Job(NamedTuple):
    id: int  # the process id of its command, which may have ended
    server: int  # the process that answers
    uid: int  # that process's user
    socket_name: str
    network: int | None  # a process in its network namespace, unless that is ours

    @property
    def is_ours(self) -> bool:
        """Whether it will talk to us."""
        return os.geteuid() in (0, self.uid)

    @contextlib.contextmanager
    def _called(self) -> Iterator[tuple[socket.socket, Reading] | None]:
        if not self.is_ours:
            raise NoAnswerError(f"job {self.id} is another user's (try sudo)")
        with contextlib.ExitStack() as stack:
            try:
                link = stack.enter_context(_connect(self.socket_name, self.network))
                is_same = _peer(link) == (self.server, self.uid)
                line = _receive_line(link, _PATIENCE_SECONDS) if is_same else b""
            except (TimeoutError, BlockingIOError) as error:
                raise NoAnswerError(f"job {self.id} does not answer; is it stopped?") from error
            except OSError:
                line = b""
            yield (link, self._checked(line)) if line else None

    def _checked(self, line: bytes) -> Reading:
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            reading = dict(json.loads(line))
            counters = reading["counters"]
            numbers = [reading[name] for name in _NUMBERS] + [*reading["fetch_ns"].values()]
            numbers += map(int, reading["fetch_ns"])
            numbers += [counters[name] for name in (counters.keys() | _COUNTERS) - {"crypto"}]
            if reading["kind"] in KINDS and all(
                type(each) is int and 0 <= each < 1 << 64 for each in numbers
            ):
                return reading | {"name": _text(reading["name"])}
        raise NoAnswerError(f"what process {self.server} answers is not a job's status")

    def read(self) -> Reading | None:
        """None if the job has ended."""
        with self._called() as call:
            return call[1] if call else None

    def resize(self, local_bytes: int) -> str | None:
        """Moves the cap, however long that takes. Returns the job's refusal, if any."""
        with self._called() as call, contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            if call:
                call[0].sendall(b"resize %d\n" % local_bytes)
                return _text(json.loads(_receive_line(call[0], None))["refusal"]) or None
        raise FarsealError(f"job {self.id} has ended")


def _text(sent: str) -> str:
    """The socket sends each byte as a character."""
    return printable(str.encode(sent, "latin-1").decode(errors="replace"))


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def _connect(name: str, network: int | None) -> socket.socket:
    link = network_namespaces.unix_socket(network)
    try:
        link.settimeout(_PATIENCE_SECONDS)
        link.connect(f"\0{name}")
    except OSError:
        link.close()
        raise
    return link


def _peer(link: socket.socket) -> tuple[int, int]:
    pid, uid, _gid = struct.unpack("iII", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, uid


def _receive_line(link: socket.socket, seconds: float | None) -> bytes:
    """Empty if the other end closes first."""
    line, start = b"", time.monotonic()
    while not line.endswith(b"\n") and len(line) < _LONGEST_LINE:
        link.settimeout(seconds and max(start + seconds - time.monotonic(), 1e-3))
        if not (more := link.recv(_LONGEST_LINE)):
            return b""
        line += more
        if seconds and not line.endswith(b"\n") and time.monotonic() > start + seconds:
            raise TimeoutError
    return line


def _id_of(claimed: int, server_pid: int) -> int:
    """A job has the id that it claims, unless an unrelated process has that one. Then it has its server's."""
    server = processes.process(server_pid)
    if not server:  # /proc's options hide it
        return claimed
    related = (server, processes.process(server.parent))
    for each in itertools.chain(related, processes.traced_by(server.pid, claimed)):
        if each and each.inner_pid == claimed:
            return each.pid
    command = processes.process(claimed)
    return claimed if server.inner_pid == server.pid and (not command or command.has_ended) else server.pid


def _in_network(network: int | None, named: Collection[int] | None) -> Iterator[Job]:
    """With `named`, only the sockets whose names have one of those process ids are called."""
    try:
        sockets = Path(f"/proc/{network or 'self'}/net/unix").read_bytes().decode(errors="replace")
    except OSError:
        return
    for name, claimed, claimed_server in set(_LISTENER.findall(sockets)):
        if named is None or int(claimed) in named or int(claimed_server) in named:
            with contextlib.suppress(OSError), _connect(name, network) as link:
                server, uid = _peer(link)
                if server:  # or else it is outside our container
                    yield Job(_id_of(int(claimed), server), server, uid, name, network and server)


def running(named: Collection[int] | None = None) -> list[Job]:
    """Every user's. Only root finds those in other network namespaces."""
    networks = (None, *network_namespaces.others())
    return sorted(job for network in networks for job in _in_network(network, named))


def _most_trusted(found: list[Job]) -> Job | None:
    return min(found, key=lambda job: (job.uid not in (0, os.geteuid()), job.server), default=None)


def find(pid: int) -> Job:
    """The job that has this process or thread, or this id. Of nested jobs, the innermost."""
    lineage = list(processes.lineage(pid))
    helper = lineage and _DETACHED_HELPER.fullmatch(lineage[0].name)
    job_id = int(helper[1]) if helper else pid
    related = [*lineage, *(processes.process(each.tracer) for each in lineage)]
    found = running({job_id, *(each.inner_pid for each in related if each)})
    for ids in ({job_id}, *({each.pid, each.tracer} for each in lineage)):
        if job := _most_trusted([job for job in found if {job.server, job.id} & ids]):
            return job
    raise FarsealError(f"there is no job with process id {pid}{hint_for_others()}")


def hint_for_others() -> str:
    return "" if os.geteuid() == 0 else ", or it is another user's or in a container (try sudo)"


def started_by(command: int) -> Job | None:
    """Our own user's job whose command has, or had, that process id."""
    return _most_trusted(
        [job for job in _in_network(None, {command}) if (job.id, job.uid) == (command, os.geteuid())]
    )


def read(command: int) -> Reading | None:
    """The status of started_by(command). None if there is none to be had."""
    with contextlib.suppress(NoAnswerError):
        return job.read() if (job := started_by(command)) else None
    return None
