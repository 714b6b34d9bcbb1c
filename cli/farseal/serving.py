"""Serves one of the applications over UDP until a signal ends it."""

import signal
import time
from types import FrameType

import click

from farseal.bridge import bridged
from farseal.node import ComputeNode
from farseal.sweeping import load_errors_reported
from farseal_loadgen.address import UdpAddress

_CHECK_SECONDS = 0.25


def serve_until_signal(node: ComputeNode, address: UdpAddress, description: str) -> None:
    with load_errors_reported(), address.bind() as bound, node:
        click.echo(f"farseal: loading {description}", err=True)
        node.wait_until_serving()
        signals = _catch_stop_signals()
        with bridged(node, bound):
            click.echo(f"listening on {UdpAddress(*bound.getsockname()[:2])}")
            while not signals:
                node.check_alive()
                time.sleep(_CHECK_SECONDS)
        counters = node.counters() | node.extra_stats
    counters["full"] = counters["udp_queue_full"] + counters["udp_socket_full"]
    click.echo(
        "farseal: received {udp_received:,} datagrams and sent {udp_replies:,} replies; dropped"
        " {udp_oversized:,} as oversized and {full:,} at a full queue, and shed {shed:,}".format(**counters),
        err=True,
    )


def _catch_stop_signals() -> list[int]:
    """They are the normal way to end a server, and so no error. The list fills as they come."""
    signals: list[int] = []

    def note(number: int, _frame: FrameType | None) -> None:
        signals.append(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, note)
    return signals
