"""Reaches Unix sockets in other network namespaces, such as a container's."""

import contextlib
import ctypes
import os
import socket

from farseal import processes

_CLONE_NEWNET = 0x40000000


def others() -> list[int]:
    """A process in each network namespace but ours, of those that we may look at."""
    found: dict[str, int] = {}
    for pid in (os.getpid(), *processes.all_ids()):
        with contextlib.suppress(OSError):
            found.setdefault(os.readlink(f"/proc/{pid}/ns/net"), pid)
    return list(found.values())[1:]


def unix_socket(beside: int | None) -> socket.socket:
    """A new socket in that process's namespace, which needs CAP_SYS_ADMIN, or else in ours."""
    if beside is None:
        return socket.socket(socket.AF_UNIX)
    from concurrent.futures import ThreadPoolExecutor

    def enter_and_create() -> socket.socket:
        with open(f"/proc/{beside}/ns/net", "rb") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET) != 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return socket.socket(socket.AF_UNIX)

    with ThreadPoolExecutor(1) as thread:  # only that thread changes its namespace
        return thread.submit(enter_and_create).result()
