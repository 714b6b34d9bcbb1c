"""Has Linux stop swapping to the device, without losing a page or killing a program for room."""

import contextlib
import os
import time

import click

from farseal.errors import FarsealError
from farseal.swap import device, room, server, state
from farseal.swap.state import State


class _Wait:
    """Says what is waited for, and raises once the time is up."""

    def __init__(self, wait_ns: int) -> None:
        self._deadline = time.monotonic() + wait_ns / 1e9
        self._announced = ""

    def announce(self, awaited: str, cause: str) -> None:
        if self._announced != awaited:
            click.echo(f"farseal: waiting for {awaited}: {cause}", err=True)
            self._announced = awaited

    def for_room(self, cause: str) -> None:
        self._unless_late("room", cause, "Stop some programs, or give them other swap or more memory")

    def for_nodes(self, cause: str) -> None:
        self._unless_late("the nodes", cause, "Bring them back, or give those pages up with --force")

    def _unless_late(self, awaited: str, cause: str, fix: str) -> None:
        if time.monotonic() >= self._deadline:
            raise FarsealError(f"{cause}. {fix}")
        self.announce(awaited, cause)


def _outage(swap: State, name: str) -> str | None:
    """Says so if some pages may have no copy in reach. A swapoff that met one would be stuck."""
    counters, area = server.counters(swap), device.areas().get(name)
    if not (counters and counters["unprotected_bytes"] and area and area.used_bytes):
        return None
    if (absent := counters["absent_nodes"]) < swap.replicas:
        return None
    return f"its pages cannot all come back, with {absent} of the nodes out of reach"


def _empty(swap: State, name: str, wait: _Wait, force: bool) -> None:
    reads = device.ReadWatch(name)

    def watch() -> None:
        if not force and reads.is_stalled():
            wait.for_nodes("its pages have stopped coming back, and `dmesg` names their nodes")

    # Linux lets one swapoff at a time have a device. A stuck one also ends by `force`, with or without room.
    while (other := device.running_swapoff()) or device.active(swap.client):
        if not force and (cause := _outage(swap, name)):
            wait.for_nodes(cause)
        elif other:
            wait.announce("another swapoff", f"it is process {other}")
            watch()
        elif cause := room.shortage(name):
            wait.for_room(cause)
        else:
            return device.swap_off(name, watch)
        time.sleep(1)


def bring_pages_back(swap: State, wait_ns: int, force: bool) -> None:
    """With `force`, those that are out of reach are given up."""
    if not (name := device.active(swap.client)):
        return
    state.GIVE_UP_LINK.unlink(missing_ok=True)
    if force:
        state.GIVE_UP_LINK.symlink_to(f"/proc/{os.getpid()}")  # which is gone if this command is killed
    with contextlib.suppress(FarsealError):  # a unit would wait for ever for a stuck swapoff in its cgroup
        server.leave_cgroups()
    try:
        if server.is_running(swap):
            _empty(swap, name, _Wait(wait_ns), force)
        else:
            device.disconnect(name)  # or swapoff would wait for any request that the server left unanswered
            device.swap_off(name, lambda: None)
    except device.KilledError as error:  # the OOM killer takes swapoff first
        raise FarsealError("swap stays on: memory ran out as its pages came back") from error
    except FarsealError as error:
        raise FarsealError(f"swap stays on: {error}") from error
    finally:
        state.GIVE_UP_LINK.unlink(missing_ok=True)
