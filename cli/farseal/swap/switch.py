"""The steps that turn swap on and off."""

from typing import Any

from farseal.command_line.metrics_option import Metrics
from farseal.errors import FarsealError
from farseal.paging import Paging
from farseal.swap import device, emptying, kernel_reserve, local_nodes, needs, room, server, state
from farseal.swap.state import State


def _take_down(swap: State, wait_ns: int = 0, force: bool = False) -> None:
    """Undoes as many steps as were done."""
    emptying.bring_pages_back(swap, wait_ns, force)
    state.DEVICE_LINK.unlink(missing_ok=True)
    if name := device.connected_by(swap.client):
        device.disconnect(name)
    server.stop(swap)
    kernel_reserve.restore(swap)
    state.clear()


def _bring_up(swap: State, paging: Paging, priority: int, metrics: Metrics) -> None:
    def client_started(pid: int) -> None:
        swap.client = pid
        swap.save()

    kernel_reserve.widen(swap)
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
            if name := device.active(earlier.client):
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


def turn_off(wait_ns: int, force: bool) -> bool:
    """False if it was off already."""
    for lack in needs.privilege() if state.load() else ():
        raise lack.error()
    if not state.load():
        return False
    with state.locked():
        if not (swap := state.load()):
            return False
        name = device.active(swap.client)
        _take_down(swap, wait_ns, force)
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
        "counters": server.counters(swap) if is_running else None,
    }
