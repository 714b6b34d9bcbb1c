"""Workload files, and loopback servers for them."""

import contextlib
import socketserver
import sys
import textwrap
import threading

import pytest

from farseal.measuring.own_program import OwnProgram
from farseal.measuring.subject import Remote
from farseal_loadgen.address import Address
from farseal_loadgen.generator import PointOptions
from farseal_loadgen.own.file import WorkloadFile
from farseal_loadgen.own.workload import OwnWorkload

ECHO = """\
TRANSPORT = "udp"
def request(random):
    return b"%d\\n" % random.getrandbits(48)
def check(request, reply):
    return reply == request
"""


@pytest.fixture
def workload(tmp_path, monkeypatch):
    """Writes ECHO and then more lines, from line 6 on, to w.py in the current folder, and loads that."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "dont_write_bytecode", False)

    def load(more="", start=ECHO):
        path = tmp_path / "w.py"
        path.write_bytes((start + textwrap.dedent(more)).encode())
        return OwnWorkload(WorkloadFile(path.relative_to(tmp_path)), None)

    return load


@contextlib.contextmanager
def reached(url, workload, connections=4, seed=1):
    """Yields a generator that has filled and probed the server."""
    remote = Remote(Address.parse(url, ("udp", "tcp")))
    with OwnProgram(workload, seed, connections).reached(remote, url, PointOptions(0)) as server:
        yield server.generator


@contextlib.contextmanager
def tcp_server(converse):
    """Yields the URL of a server that calls `converse(input file, socket)` for each connection."""

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self):
            with contextlib.suppress(ConnectionError):
                converse(self.rfile, self.connection)

    class Server(socketserver.ThreadingTCPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"tcp://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
            thread.join()


def each_line(answer):
    def converse(lines, connection):
        for line in lines:
            connection.sendall(answer(line))

    return converse
