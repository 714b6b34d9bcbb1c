"""The kernel's NBD device, and the swap on it."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from farseal import child
from farseal.errors import FarsealError
from farseal.swap import needs
from farseal.units import KIB

SWAPS = Path("/proc/swaps")
_BLOCK_DEVICES = Path("/sys/block")
_KILL_SECONDS = 3
_STALL_SECONDS = 10  # longer than another copy takes to stand in for a silent node


class Area(NamedTuple):
    """A line of /proc/swaps."""

    size_bytes: int
    used_bytes: int
    priority: int


class KilledError(FarsealError):
    """A tool was ended by SIGKILL."""


def _run(
    name: str,
    *words: str | Path,
    started: Callable[[int], None] = lambda _: None,
    each_second: Callable[[], None] = lambda: None,
) -> None:
    argv = [needs.tool(name), *map(str, words)]
    process = child.start(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    try:
        started(process.pid)
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                said = process.communicate(timeout=1)[0].decode(errors="replace").splitlines()
                break
            each_second()
    finally:
        process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # a swapoff cannot end before its read does
            process.wait(_KILL_SECONDS)
    if process.returncode == -signal.SIGKILL:
        raise KilledError(f"{name} was killed")
    if process.returncode != 0:
        last = [line for line in said if line.strip() not in ("", "Exiting.")][-1:]
        raise FarsealError(f"{name} failed: {last[0] if last else f'status {process.returncode}'}")


def areas() -> dict[str, Area]:
    """By the name of each device or file, without its folder if that is /dev."""
    rows = (line.split() for line in SWAPS.read_text(errors="replace").splitlines()[1:])
    return {
        path.removeprefix("/dev/"): Area(int(size) * KIB, int(used) * KIB, int(priority))
        for path, _kind, size, used, priority in rows
    }


def connected_by(client: int | None) -> str | None:
    """The name of the device, unless it has been disconnected since."""
    for owner in _BLOCK_DEVICES.glob("nbd*/pid"):
        with contextlib.suppress(OSError):
            if owner.read_text().strip() == str(client):
                return owner.parent.name
    return None


def active(client: int | None) -> str | None:
    """The same, but only while Linux swaps to the device."""
    name = connected_by(client)
    return name if name in areas() else None


def load_module() -> None:
    if not needs.NBD_MODULE.exists():
        _run("modprobe", "nbd")


def connect(socket: Path, client_started: Callable[[int], None]) -> None:
    """The kernel picks a free device, or makes one.

    It gets no timeout, so it waits for a request for as long as the server waits for a node."""
    _run("nbd-client", "-unix", socket, "-block-size", "4096", "-swap", started=client_started)


def swap_on(name: str, priority: int) -> None:
    path = Path("/dev", name)
    (_BLOCK_DEVICES / name / "queue/scheduler").write_text("none")  # there is nothing to seek
    _run("mkswap", "--label", "farseal", path)
    _run("swapon", "--discard=pages", f"--priority={priority}", path)


def running_swapoff() -> int | None:
    """The id of a process of root's that is turning some swap off."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if process.stat().st_uid == 0 and (process / "comm").read_bytes() == b"swapoff\n":
                (process / "exe").readlink()  # a zombie has none
                return int(process.name)
    return None


class ReadWatch:
    def __init__(self, name: str) -> None:
        self._folder = _BLOCK_DEVICES / name
        self._done, self._moved = 0, time.monotonic()

    def is_stalled(self) -> bool:
        """Whether reads wait, and no call has lately seen one finish."""
        done, waiting = (int((self._folder / file).read_text().split()[0]) for file in ("stat", "inflight"))
        if done != self._done or not waiting:
            self._done, self._moved = done, time.monotonic()
        return time.monotonic() - self._moved > _STALL_SECONDS


def swap_off(name: str, each_second: Callable[[], None]) -> None:
    """If `each_second` raises, swap stays on."""
    _run("swapoff", os.path.join("/dev", name), each_second=each_second)


def disconnect(name: str) -> None:
    _run("nbd-client", "-disconnect", os.path.join("/dev", name))
