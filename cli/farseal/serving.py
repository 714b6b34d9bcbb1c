"""Serves one of the applications over UDP or SMT until a signal ends it."""

import signal
import time
from types import FrameType

import click

from farseal import smt_serving
from farseal.bridge import bridged
from farseal.node import ComputeNode
from farseal.smt_options import SmtOptions
from farseal.sweeping import load_errors_reported
from farseal_loadgen.address import UdpAddress

_CHECK_SECONDS = 0.25


def serve_until_signal(node: ComputeNode, address: UdpAddress, description: str) -> None:
    with load_errors_reported(), address.bind() as bound, node:
        click.echo(f"farseal: loading {description}", err=True)
        node.wait_until_serving()
        with bridged(node, bound):
            _announce_and_wait(node, str(UdpAddress(*bound.getsockname()[:2])))
        counters = node.counters() | node.extra_stats
    counters["full"] = counters["udp_queue_full"] + counters["udp_socket_full"]
    click.echo(
        "farseal: received {udp_received:,} datagrams and sent {udp_replies:,} replies; dropped"
        " {udp_oversized:,} as oversized and {full:,} at a full queue, and shed {shed:,}".format(**counters),
        err=True,
    )


def serve_smt_until_signal(
    node: ComputeNode, address: UdpAddress, options: SmtOptions, description: str
) -> None:
    serving = smt_serving.from_guest if node.is_guest else smt_serving.from_rnic
    with load_errors_reported(), serving(node, address, options, description) as url:
        _announce_and_wait(node, url)


def _announce_and_wait(node: ComputeNode, url: str) -> None:
    signals = _catch_stop_signals()
    click.echo(f"listening on {url}")
    while not signals:
        node.check_alive()
        time.sleep(_CHECK_SECONDS)


def _catch_stop_signals() -> list[int]:
    """They are the normal way to end a server, and so no error. The list fills as they come."""
    signals: list[int] = []

    def note(number: int, _frame: FrameType | None) -> None:
        signals.append(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, note)
    return signals
