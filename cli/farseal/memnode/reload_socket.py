"""How `farseal tenant reload` reaches a node on the same machine: a Unix socket named after its process.

The caller sends one JSON object, and the node answers with another. Only root and its own user may ask.
"""

import contextlib
import json
import os
import socket
from pathlib import Path

from farseal.errors import FarsealError
from farseal.memnode.daemon import Daemon
from farseal.memnode.operator import accept_operator, listen_at, peer_of
from farseal.memnode.reloading import Outcome, Reloader, read_tenants

_REQUEST_SECONDS = 5
_ANSWER_SECONDS = 60
_CALLERS_FAULTS = (OSError, ValueError, KeyError, TypeError)  # it has gone, or sent something else


def _socket_name(pid: int) -> str:
    """Containers may share a network, and with it these names, but not their process ids."""
    namespace = Path("/proc/self/ns/pid")
    return f"\0farseal-memnode-reload-1 {namespace.stat().st_ino if namespace.exists() else 0} {pid}"


def listen() -> socket.socket:
    return listen_at(_socket_name(os.getpid()))


def answer(listener: socket.socket, reloader: Reloader, daemon: Daemon) -> None:
    if not (caller := accept_operator(listener, daemon, "reload")):
        return
    with caller, caller.makefile("rb") as lines, contextlib.suppress(*_CALLERS_FAULTS):
        caller.settimeout(_REQUEST_SECONDS)
        request = json.loads(lines.readline())
        if "trouble" in request:
            outcome = reloader.fail(daemon, request["trouble"])
        elif "text" in request:
            outcome = reloader.apply(daemon, Path(request["path"]), bytes.fromhex(request["text"]))
        else:
            outcome = reloader.reload(daemon)
        caller.sendall(json.dumps(outcome).encode() + b"\n")


def request_reload(pid: int, tenants: Path | None) -> Outcome:
    """With `tenants`, hands the node that file's text, or the reason why there is none."""
    try:
        request = {"path": str(tenants), "text": read_tenants(tenants).hex()} if tenants else {}
    except FarsealError as error:
        request = {"trouble": str(error)}
    with socket.socket(socket.AF_UNIX) as node, node.makefile("rb") as lines:
        node.settimeout(_ANSWER_SECONDS)
        # Anybody can take such a name, so the secrets go only to the process that was meant.
        if node.connect_ex(_socket_name(pid)) != 0 or peer_of(node).pid != pid:
            raise FarsealError(
                f"process {pid} is not a memory node that can reload: it may still be starting, or be of an"
                " earlier release"
            )
        try:
            node.sendall(json.dumps(request).encode() + b"\n")
            line = lines.readline()
        except TimeoutError:
            raise FarsealError(f"the memory node {pid} has not answered in {_ANSWER_SECONDS} s") from None
        except ConnectionError:
            line = b""
    if not line:
        raise FarsealError(
            f"the memory node {pid} hung up; only root and the user who started it may reload it"
        )
    return Outcome(*json.loads(line))
