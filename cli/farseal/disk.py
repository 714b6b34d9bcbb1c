"""Starts the server of a sealed disk: nbdkit, with the plug-in of disk/plugin.cc."""

import contextlib
import ctypes
import errno
import fcntl
import os
import socket
import stat
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote

from farseal import native
from farseal.errors import FarsealError
from farseal.guests.debian_kernel import tool
from farseal.paging import Paging
from farseal.units import SIZE

DISK_SIZE = SIZE.within("4K", "15T")
BLOCK_BYTES = 4096

_PR_GET_PDEATHSIG = 2
_LISTENER = 3  # where nbdkit looks for a socket that it is handed
_LONGEST_SOCKET_PATH = 107
_REPLACED_DESCRIPTORS = {"/dev/stdin": 0, "/dev/stdout": 1} | {
    f"{folder}/{number}": number for folder in ("/dev/fd", "/proc/self/fd") for number in (0, 1, _LISTENER)
}


def uri_of(path: Path) -> str:
    return f"nbd+unix:///?socket={quote(os.fsencode(path.absolute()))}"


def server_command(paging: Paging, size: int, socket_path: Path, **more: str | Path) -> list[str]:
    """`more` has the plug-in's other arguments."""
    plugin = native.built("lib/nbdkit-farseal-plugin.so")
    arguments = {"size": size, "socket": socket_path.absolute(), **more}
    return [
        str(tool("nbdkit", "nbdkit")),
        "--foreground",
        "--log=stderr",
        str(plugin),
        *(f"{name}={value}" for name, value in arguments.items()),
        *paging.words(),
    ]


def _remove_if_stale(path: Path) -> None:
    """A server that was killed leaves its socket behind. Nothing else is ever removed."""
    with contextlib.suppress(FileNotFoundError), socket.socket(socket.AF_UNIX) as probe:
        if not stat.S_ISSOCK(path.lstat().st_mode):
            raise FarsealError(f"{path} exists and is not a socket; name another path")
        probe.setblocking(False)
        if probe.connect_ex(str(path)) != errno.ECONNREFUSED:
            raise FarsealError(f"the socket {path} is in use; name another path")
        path.unlink()


def listen_privately(path: Path) -> socket.socket:
    """Only its owner can open the socket, from the moment that it exists."""
    if len(os.fsencode(path.absolute())) > _LONGEST_SOCKET_PATH:
        raise FarsealError(f"a socket's full path can have at most {_LONGEST_SOCKET_PATH} bytes")
    listener = socket.socket(socket.AF_UNIX)
    mask = os.umask(0o177)
    try:
        _remove_if_stale(path)
        listener.bind(str(path))
        listener.listen()
    except OSError as error:
        raise FarsealError(f"cannot listen on {path}: {error.strerror}") from error
    finally:
        os.umask(mask)
    return listener


def _with_lasting_descriptor(word: str) -> str:
    """nbdkit replaces standard input and output, and descriptor 3 is for its socket. So an option that names
    one of those, as in credential=/dev/stdin, gets a copy."""
    name, _, value = word.partition("=")
    number = _REPLACED_DESCRIPTORS.get(value)
    with contextlib.suppress(OSError):
        if number is not None and os.get_inheritable(number):
            return f"{name}=/dev/fd/{fcntl.fcntl(number, fcntl.F_DUPFD, _LISTENER + 1)}"
    return word


def become_server(command: list[str], listener: socket.socket) -> NoReturn:
    command = [_with_lasting_descriptor(word) for word in command]
    os.dup2(listener.fileno(), _LISTENER)
    os.set_inheritable(_LISTENER, True)
    # Some builds of nbdkit replace this setting, so the plug-in restores it.
    signal = ctypes.c_int()
    ctypes.CDLL(None).prctl(_PR_GET_PDEATHSIG, ctypes.byref(signal))
    command = [*command, f"parent-death-signal={signal.value}"]
    os.execve(command[0], command, os.environ | {"LISTEN_PID": str(os.getpid()), "LISTEN_FDS": "1"})
