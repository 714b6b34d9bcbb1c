"""A memory node's life as a process: readiness, signals, reloads and draining."""

import contextlib
import os
import resource
import select
import signal
import socket
from typing import Any

import click

from farseal.memnode import reload_socket
from farseal.memnode.daemon import Daemon
from farseal.memnode.draining import Drain
from farseal.memnode.operator import Desk
from farseal.memnode.reloading import Reloader
from farseal.signals import STOPPING, stop_requests
from farseal.units import format_size

_DRAIN_POLL_SECONDS = 0.1
_ORDERS = (signal.SIGHUP, signal.SIGUSR1)  # reload, and drain


def raise_limits() -> None:
    """Each tenant takes several descriptors and, on RDMA, locks the memory that it is granted."""
    for limit in (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK):
        _, hard = resource.getrlimit(limit)
        resource.setrlimit(limit, (hard, hard))


def _notify_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, contextlib.suppress(OSError):
            systemd.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)


def defer_signals() -> None:
    """Until Service.run() can act on them. The `farseal` executable has done so already."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _ORDERS)


class Service:
    def __init__(self, daemon: Daemon, reloader: Reloader) -> None:
        self._daemon = daemon
        self._reloader = reloader
        self._drain: Drain | None = None

    def status(self) -> dict[str, Any]:
        waiting = self._drain.waiting_sessions if self._drain else 0
        return self._daemon.status() | self._reloader.counts | {"drain_waiting_sessions": waiting}

    def run(self, metrics_url: str | None) -> None:
        """Returns on SIGINT or SIGTERM, or once a drain has ended."""
        daemon = self._daemon
        with (
            contextlib.closing(Desk(daemon)) as desk,
            reload_socket.listen() as reloads,
            stop_requests(*_ORDERS) as signals,
        ):
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _ORDERS)
            status = daemon.status()
            metrics = f", with metrics at {metrics_url}" if metrics_url else ""
            size = format_size(status["size_bytes"])
            click.echo(f"listening on {daemon.url} with {size} of {status['pages']} pages{metrics}")
            _notify_systemd("READY=1")
            while self._take_turn(desk, reloads, signals):
                pass

            defer_signals()  # Python takes its handlers away as it exits
            _notify_systemd("STOPPING=1")
            if left := daemon.status()["sessions"]:
                daemon.log(
                    f"stopping; {left} session{'s lose' if left > 1 else ' loses'} the memory held here"
                )

    def _take_turn(self, desk: Desk, reloads: socket.socket, signals: int) -> bool:
        """Waits for an order, and carries it out. False once the node should stop."""
        waited: list[Desk | socket.socket | int] = [desk, reloads, signals]
        woken, _, _ = select.select(waited, [], [], _DRAIN_POLL_SECONDS if self._drain else None)
        caught = set(os.read(signals, 64)) if signals in woken else set()
        if caught & set(STOPPING):
            return False
        if signal.SIGHUP in caught:
            self._reloader.reload(self._daemon)
        reload_socket.answer(reloads, self._reloader, self._daemon)
        caller = desk.take_request()
        if not self._drain and (caller or signal.SIGUSR1 in caught):
            cause = f"at the request of user {caller.user} (process {caller.pid})" if caller else "on SIGUSR1"
            self._drain = Drain(self._daemon, cause)
        if not self._drain:
            return True
        desk.tell(report := self._drain.follow())
        return bool(report["sessions"])
