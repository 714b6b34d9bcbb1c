"""Serves one of the applications over UDP or SMT until a signal ends it."""

import select
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from farseal.command_line.smt_options import SmtOptions
from farseal.errors import FarsealError
from farseal.guests.network import LOOPBACK, Forward, Network, Port
from farseal.guests.qemu import Hardware
from farseal.measuring.bridge import bridged, bridged_to_smt
from farseal.measuring.subject import load_errors_reported
from farseal.node import ComputeNode
from farseal.signals import stop_requests
from farseal.smt import Endpoint
from farseal.units import format_size
from farseal_loadgen.address import Address
from farseal_loadgen.progress import stage

_GUEST_PORT = 7000
_GUEST_IDENTITY = "/etc/farseal-identity.pem"
_CHECK_SECONDS = 0.25


def serve_until_signal(node: ComputeNode, address: Address, data_bytes: int) -> None:
    with load_errors_reported(), address.bind() as bound, node:
        with _loading(node, data_bytes) as show:
            node.wait_until_serving(show)
        with bridged(node, bound):
            _announce_and_wait(node, str(Address(*bound.getsockname()[:2])))
        counters = node.counters() | node.extra_stats
    counters["full"] = counters["udp_queue_full"] + counters["udp_socket_full"]
    click.echo(
        "farseal: received {udp_received:,} datagrams and sent {udp_replies:,} replies; dropped"
        " {udp_oversized:,} as oversized and {full:,} at a full queue, and shed {shed:,}".format(**counters),
        err=True,
    )


def serve_smt_until_signal(node: ComputeNode, address: Address, options: SmtOptions, data_bytes: int) -> None:
    serving = _smt_from_guest if node.is_guest else _smt_from_rnic
    with load_errors_reported(), serving(node, address, options, data_bytes) as url:
        _announce_and_wait(node, url)


def _announce_and_wait(node: ComputeNode, url: str) -> None:
    with stop_requests() as stop:
        click.echo(f"listening on {url}")
        while not select.select([stop], [], [], _CHECK_SECONDS)[0]:
            node.check_alive()


@contextmanager
def _loading(node: ComputeNode, data_bytes: int) -> Iterator[Callable[[], None]]:
    with stage(f"loading {format_size(data_bytes)} of data") as show:
        yield lambda: show(node.held_bytes() / data_bytes)


@contextmanager
def _smt_from_rnic(
    node: ComputeNode, address: Address, options: SmtOptions, data_bytes: int
) -> Iterator[str]:
    """Gives the URL, once requests are being answered."""
    with options.server(address) as server, node:
        with _loading(node, data_bytes) as show:
            node.wait_until_serving(show)
        with bridged_to_smt(node, server):
            yield server.url


@contextmanager
def _smt_from_guest(
    node: ComputeNode, address: Address, options: SmtOptions, data_bytes: int
) -> Iterator[str]:
    """SMT runs inside the guest: the application has the keys, and QEMU forwards only sealed packets."""
    assert options.identity
    with address.bind() as bound:
        if bound.family != socket.AF_INET:
            raise FarsealError("a port that is forwarded to the unikernel must have an IPv4 address")
        host, port = bound.getsockname()
    flags = [
        "--listen",
        f"smt://0.0.0.0:{_GUEST_PORT}",
        "--identity",
        _GUEST_IDENTITY,
        "--pad-to",
        str(options.pad_to),
    ]
    network = Network(forwards=(Forward(Port("udp", host, port), _GUEST_PORT),))
    with Endpoint(options.identity, timeout=0.5) as prober:
        node.refit_guest(flags, [f"{options.identity}:{_GUEST_IDENTITY}"], Hardware(network=network))
        with node:
            with _loading(node, data_bytes) as show:
                while not _answers(prober, f"smt://{LOOPBACK if host == '0.0.0.0' else host}:{port}"):
                    node.check_alive()
                    show()
            yield f"smt://{host}:{port}"


def _answers(prober: Endpoint, url: str) -> bool:
    try:
        prober.fetch_ticket(url)
    except FarsealError as error:
        return str(error) != "no answer"  # any other error, such as a wrong name, means the server is up
    return True
