"""QEMU listens on a forwarded port with a backlog of 1, so clients that connect together stall for minutes.

QEMU has no option for the backlog, but any process with a copy of the socket can lengthen it with listen().
"""

import contextlib
import ctypes
import os
import select
import socket
import threading
from collections.abc import Collection

from farseal.guests.network import Port

_PIDFD_GETFD = 438
_LOOK_SECONDS = 0.02
_MOST_LOOKS = 500


def lengthen(qemu: int, ports: Collection[Port]) -> None:
    """Starts a thread that lengthens each TCP port's backlog once the QEMU process listens on the port.
    If Linux refuses to copy QEMU's descriptor, the backlog stays at 1."""
    addresses = {(port.address, port.number) for port in ports if port.protocol == "tcp"}
    if addresses:
        with contextlib.suppress(OSError):
            threading.Thread(target=_watch, args=(qemu, os.pidfd_open(qemu), addresses), daemon=True).start()


def _watch(qemu: int, handle: int, addresses: set[tuple[str, int]]) -> None:
    for _ in range(_MOST_LOOKS):
        if not addresses or select.select([handle], [], [], _LOOK_SECONDS)[0]:
            break
        with contextlib.suppress(OSError):
            for name in os.listdir(f"/proc/{qemu}/fd"):
                if os.readlink(f"/proc/{qemu}/fd/{name}").startswith("socket:"):
                    _lengthen_one(handle, int(name), addresses)
    os.close(handle)


def _lengthen_one(handle: int, number: int, addresses: set[tuple[str, int]]) -> None:
    copy = ctypes.CDLL(None).syscall(_PIDFD_GETFD, handle, number, 0)
    if copy < 0:
        return
    with socket.socket(fileno=copy) as theirs:
        if theirs.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN) and theirs.getsockname() in addresses:
            theirs.listen(socket.SOMAXCONN)
            addresses.remove(theirs.getsockname())
