"""Keeps a memory node out of the swap that it holds, when both are on one machine.

Such a node would otherwise wait for its own pages. Each node listens on a Unix socket, and locks itself in
memory when root calls there. One that starts while swap is on does so unasked."""

import contextlib
import errno
import json
import re
import resource
import secrets
import socket
import struct
import threading
import time
from collections.abc import Iterator
from ctypes import c_bool
from pathlib import Path

from farseal import native
from farseal.errors import FarsealError
from farseal.jobs import printable
from farseal.swap import room, state
from farseal.swap.state import State
from farseal.units import KIB, format_size

_NAME = "farseal-memnode-swap-1"
_ANY_ADDRESS = ("0.0.0.0", "::")
_PATIENCE_SECONDS = 600  # a large pool takes long to lock


def _endpoints(url: str) -> set[tuple[str, str]]:
    host, _, port = url.partition("://")[2].rpartition(":")
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except OSError:  # the server names a host that it cannot resolve
        return set()
    return {(str(address[0]), port) for *_, address in found}


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _local_endpoints(url: str) -> Iterator[tuple[str, str]]:
    for address, port in _endpoints(url):
        with contextlib.suppress(OSError), socket.socket(_family(address), socket.SOCK_DGRAM) as probe:
            probe.connect((address, int(port)))  # this sends nothing
            if probe.getsockname()[0] == address or address.startswith("127."):
                yield address, port


def _serves(listening: tuple[str, str], url: str) -> bool:
    """Whether a node on this machine that listens at that address and port is the one at the URL."""
    return any(
        port == listening[1] and listening[0] in (address, *_ANY_ADDRESS)
        for address, port in _local_endpoints(url)
    )


def _is_swapped_to(listening: tuple[str, str], in_pool: bool) -> bool:
    if not (swap := state.load()):
        return False
    return (in_pool and swap.uses_pool) or any(_serves(listening, url) for url in swap.memnodes)


def _peer(link: socket.socket) -> tuple[int, int]:
    """Its process and its user."""
    pid, user, _ = struct.unpack("iII", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, user


def _lock_self(pool_bytes: int) -> str | None:
    """Returns why it cannot."""
    resident = int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * KIB
    available = room.memory_facts()["MemAvailable"]
    if pool_bytes - resident > available:
        return f"its {format_size(pool_bytes)} must be locked, and {format_size(available)} is available"
    with contextlib.suppress(ValueError, OSError):  # then the next call says what it lacks
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    if not native.call("farseal_swap_join_path", c_bool):
        return f"{native.last_error()}; run it as root, or with that capability"
    return None


def _refusal(url: str, cause: str) -> FarsealError:
    return FarsealError(f"the node {url} is on the machine that swaps to it, and could deadlock: {cause}")


def _answer(listener: socket.socket, pool_bytes: int) -> None:
    while True:
        try:
            caller, _ = listener.accept()
        except OSError as error:
            if error.errno in (errno.EINVAL, errno.EBADF):  # the node is stopping
                return
            time.sleep(0.1)  # for a descriptor or memory to come free
            continue
        with caller, contextlib.suppress(OSError):
            if _peer(caller)[1] == 0:
                caller.sendall(json.dumps({"refusal": _lock_self(pool_bytes)}).encode() + b"\n")


@contextlib.contextmanager
def answering(url: str, pool_bytes: int, in_pool: bool) -> Iterator[None]:
    """The node's part. Raises FarsealError if swap needs the node now, and it cannot be locked.

    `pool_bytes` is what its pool takes of ordinary memory once every page has been touched."""
    listening = min(_endpoints(url))
    with socket.socket(socket.AF_UNIX) as listener:
        # Any user can take a free name, so this one must not be predictable.
        words = [_NAME, url.partition(":")[0], *listening, str(int(in_pool)), secrets.token_hex(8)]
        listener.bind("\0" + " ".join(words))
        listener.listen()
        if _is_swapped_to(listening, in_pool) and (cause := _lock_self(pool_bytes)):
            raise _refusal(url, cause)
        threading.Thread(target=_answer, args=(listener, pool_bytes), daemon=True).start()
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def _ask(name: str, url: str) -> None:
    """Any user's process may be listening there, so a refusal says whose it is."""
    with socket.socket(socket.AF_UNIX) as link:
        link.settimeout(_PATIENCE_SECONDS)
        try:
            link.connect(f"\0{name}")
            url += " (process {}, user {})".format(*_peer(link))
            with link.makefile("rb") as answer:
                cause = json.loads(answer.readline(KIB))["refusal"]
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            cause = "it did not lock itself in memory"
    if cause:
        raise _refusal(printable(url), printable(str(cause)))


def _is_listened_at(address: str, port: str) -> bool:
    with socket.socket(_family(address)) as probe:
        probe.settimeout(5)
        return probe.connect_ex((address, int(port))) == 0


def lock_all(swap: State) -> None:
    """Save the state first, so that a node that starts meanwhile is not missed."""
    sockets = Path("/proc/net/unix").read_text(errors="replace")
    found = set(re.findall(rf"@({_NAME} (\w+) (\S+) (\d+) ([01]) \w+)$", sockets, re.M))
    unclaimed = set(swap.memnodes)
    for name, scheme, address, port, in_pool in sorted(found):
        named = {url for url in swap.memnodes if _serves((address, port), url)}
        if named or (swap.uses_pool and in_pool == "1"):
            _ask(name, min(named, default=f"{scheme}://{address}:{port}"))
        unclaimed -= named
    for url in sorted(unclaimed):
        if any(_is_listened_at(*each) for each in _local_endpoints(url)):
            raise _refusal(url, "it is a tunnel, a proxy or an older node, which cannot be locked in memory")
