"""The servers that hold far pages, on this machine's loopback."""

import contextlib
import re
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence

from farseal import child
from farseal.errors import FarsealError
from farseal.guests import debian_kernel

# Linux writes clean pages again once its swap is half full. This is ten times the largest workload's data.
SIZE_GIB = 1


@contextlib.contextmanager
def memory_node(farseal: Sequence[str]) -> Iterator[int]:
    """Yields the port of that build's node."""
    argv = [*farseal, "memnode", "--listen=tcp://127.0.0.1:0", f"--size={SIZE_GIB}G"]
    with tempfile.TemporaryFile() as log, child.start(argv, stdout=subprocess.PIPE, stderr=log) as node:
        try:
            assert node.stdout
            if not (found := re.search(rb"listening on tcp://\S+:(\d+)", node.stdout.readline())):
                log.seek(0)
                raise FarsealError(f"the memory node did not start: {log.read().decode(errors='replace')}")
            yield int(found[1])
        finally:
            node.kill()


@contextlib.contextmanager
def nbdkit(listener: socket.socket, *words: str) -> Iterator[None]:
    """nbdkit cannot report a port of its own choice, so it is handed a listening socket."""
    script = 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null'
    with listener:
        argv = ["sh", "-c", script, "sh", str(debian_kernel.tool("nbdkit", "nbdkit")), *words]
        with child.start(argv, stdin=listener) as server:
            try:
                yield
            finally:
                server.kill()


@contextlib.contextmanager
def nbd_server() -> Iterator[int]:
    """Yields its port."""
    with nbdkit(listener := socket.create_server(("127.0.0.1", 0)), "memory", f"{SIZE_GIB}G"):
        yield listener.getsockname()[1]
