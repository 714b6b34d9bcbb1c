"""A memory node's life as a process: readiness, signals and draining."""

import contextlib
import os
import resource
import select
import signal
import socket

import click

from farseal.memnode.daemon import Daemon
from farseal.memnode.operator import Desk
from farseal.signals import stop_requests
from farseal.units import format_size

_DRAIN_POLL_SECONDS = 0.1


def raise_limits() -> None:
    """Each tenant takes several descriptors and, on RDMA, locks the memory that it is granted."""
    for limit in (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK):
        _, hard = resource.getrlimit(limit)
        resource.setrlimit(limit, (hard, hard))


def _notify_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, contextlib.suppress(OSError):
            systemd.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)


def _log(message: str) -> None:
    with contextlib.suppress(OSError):  # a closed log is no reason to lose tenants' memory
        click.echo(f"farseal: {message}", err=True)


def run_until_stopped(daemon: Daemon, metrics_url: str | None) -> None:
    """Returns on SIGINT or SIGTERM, or once a drain has ended."""
    with (
        contextlib.closing(Desk(daemon.url)) as desk,
        stop_requests(signal.SIGUSR1) as signals,
    ):
        status = daemon.status()
        metrics = f", with metrics at {metrics_url}" if metrics_url else ""
        ready = (
            f"listening on {daemon.url} with {format_size(status['size_bytes'])} of {status['pages']} pages"
        )
        click.echo(ready + metrics)
        _notify_systemd("READY=1")

        while not status["draining"] or status["sessions"]:
            waited: list[Desk | int] = [desk, signals]
            woken, _, _ = select.select(waited, [], [], _DRAIN_POLL_SECONDS if status["draining"] else None)
            caught = set(os.read(signals, 64)) if signals in woken else set()
            if caught - {signal.SIGUSR1}:
                break
            if (desk.take_request() or caught) and not status["draining"]:
                _log("draining")
                daemon.drain()
            status = daemon.status()
            desk.tell(status)

        _notify_systemd("STOPPING=1")
        if left := daemon.status()["sessions"]:
            _log(f"stopping; {left} session{'s lose' if left > 1 else ' loses'} the memory held here")
