"""The steps that turn swap on and off."""

import time
from typing import Any

import click

from farseal import jobs
from farseal.command_line.metrics_option import Metrics
from farseal.errors import FarsealError
from farseal.paging import Paging
from farseal.swap import device, local_nodes, needs, room, server, state
from farseal.swap.state import State


def _active_device(swap: State) -> str | None:
    name = device.connected_by(swap.client)
    return name if name in device.areas() else None


def _outage(swap: State, name: str) -> str | None:
    """Says so if some pages may have no copy in reach. swapoff would give those up for good."""
    counters = _counters(swap)
    if not (counters and counters["unprotected_bytes"] and device.areas()[name].used_bytes):
        return None
    absent = counters["absent_nodes"]
    return (
        f"pages could be lost, with {absent} of the nodes out of reach" if absent >= swap.replicas else None
    )


def _wait_until_safe(swap: State, name: str, wait_ns: int, force: bool) -> None:
    deadline = time.monotonic() + wait_ns / 1e9
    announced = None
    while True:
        if not force and (cause := _outage(swap, name)):
            awaited, fix = "the nodes", "Bring them back, or give those pages up with --force"
        elif cause := room.shortage(name):
            awaited, fix = "room", "Stop some programs, or give them other swap or more memory"
        else:
            return
        if time.monotonic() >= deadline:
            raise FarsealError(f"swap stays on: {cause}. {fix}")
        if announced != awaited:
            click.echo(f"farseal: waiting for {awaited}: {cause}", err=True)
            announced = awaited
        time.sleep(1)


def _take_down(swap: State) -> None:
    """Undoes as many steps as were done."""
    if name := _active_device(swap):
        if not server.is_running(swap):  # swapoff would wait for any request that it left unanswered
            device.disconnect(name)
        try:
            device.swap_off(name)
        except device.KilledError as error:  # the OOM killer takes swapoff first
            raise FarsealError("swap stays on: memory ran out as its pages came back") from error
        except FarsealError as error:
            raise FarsealError(f"swap stays on: {error}") from error
    state.DEVICE_LINK.unlink(missing_ok=True)
    if name := device.connected_by(swap.client):
        device.disconnect(name)
    server.stop(swap)
    state.clear()


def _bring_up(swap: State, paging: Paging, priority: int, metrics: Metrics) -> None:
    def client_started(pid: int) -> None:
        swap.client = pid
        swap.save()

    local_nodes.lock_all(swap)
    server.start(swap, paging)
    metrics.export(swap.server)
    device.connect(state.SOCKET, client_started)
    if not (name := device.connected_by(swap.client)):
        raise FarsealError("nbd-client connected no device")
    state.DEVICE_LINK.symlink_to(f"/dev/{name}")
    device.swap_on(name, priority)


def turn_on(paging: Paging, size_bytes: int, priority: int, metrics: Metrics) -> None:
    for lack in needs.everything():
        raise lack.error()
    with state.locked():
        if earlier := state.load():
            if name := _active_device(earlier):
                problem = "is already on" if server.is_running(earlier) else "has lost its server"
                raise FarsealError(f"swap {problem}, at /dev/{name}; run `farseal swap off` first")
            _take_down(earlier)
        room.check_for_server(size_bytes)
        device.load_module()
        server.leave_cgroups()
        swap = State(size_bytes, list(paging.memnodes), bool(paging.pool), paging.replicas, metrics.url)
        state.begin(swap)
        try:
            _bring_up(swap, paging, priority, metrics)
        except BaseException:
            _take_down(swap)
            raise


def _counters(swap: State) -> dict[str, Any] | None:
    """Only root can read them."""
    reading = jobs.read(swap.server) if swap.server else None
    return dict(reading["counters"]) if reading else None


def turn_off(wait_ns: int, force: bool) -> bool:
    """False if it was off already."""
    for lack in needs.privilege() if state.load() else ():
        raise lack.error()
    if not state.load():
        return False
    with state.locked():
        if not (swap := state.load()):
            return False
        name = _active_device(swap)
        if name and server.is_running(swap):
            _wait_until_safe(swap, name, wait_ns, force)
        _take_down(swap)
    return bool(name)


def status() -> dict[str, Any]:
    """Its `state` is on, off, or failed if the kernel swaps to a server that has died."""
    swap = state.load()
    name = device.connected_by(swap.client) if swap else None
    if not (swap and name and (area := device.areas().get(name))):
        return {"state": "off"}
    is_running = server.is_running(swap)
    return {
        "state": "on" if is_running else "failed",
        "device": f"/dev/{name}",
        "size_bytes": swap.size_bytes,
        "used_bytes": area.used_bytes,
        "priority": area.priority,
        "server": swap.server,
        "memnodes": swap.memnodes,
        "uses_pool": swap.uses_pool,
        "replicas": swap.replicas,
        "metrics": swap.metrics,
        "counters": _counters(swap) if is_running else None,
    }
