"""Starts a compute node behind SMT. Each way gives the URL, once requests are being answered."""

import ctypes
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import click

from farseal import native
from farseal.errors import FarsealError
from farseal.guest import Hardware
from farseal.guest_network import LOOPBACK, Forward, Network, Port
from farseal.node import ComputeNode
from farseal.smt import Endpoint
from farseal.smt_options import SmtOptions
from farseal_loadgen.address import UdpAddress

# In the order of Bridge::Counters, in smt/bridge.h.
_COUNTERS = ("smt_requests", "smt_responses", "smt_unanswered")
_GUEST_PORT = 7000
_GUEST_IDENTITY = "/etc/farseal-identity.pem"


@contextmanager
def from_rnic(node: ComputeNode, address: UdpAddress, options: SmtOptions, description: str) -> Iterator[str]:
    with options.server(address) as server, node:
        click.echo(f"farseal: loading {description}", err=True)
        node.wait_until_serving()
        bridge = native.call("farseal_smt_bridge_create", ctypes.c_void_p, server.handle)
        if not bridge:
            raise native.last_error()
        try:
            with node.attach(bridge):
                yield server.url
        finally:
            counters = (ctypes.c_uint64 * len(_COUNTERS))()
            native.call("farseal_smt_bridge_destroy", None, ctypes.c_void_p(bridge), counters)
            node.extra_stats.update(zip(_COUNTERS, counters, strict=True))


@contextmanager
def from_guest(
    node: ComputeNode, address: UdpAddress, options: SmtOptions, description: str
) -> Iterator[str]:
    """The application has the keys, and QEMU forwards only sealed packets."""
    assert options.identity
    with address.bind() as bound:
        if bound.family != socket.AF_INET:
            raise FarsealError("the unikernel has no IPv6")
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
            click.echo(f"farseal: loading {description}", err=True)
            while not _answers(prober, f"smt://{LOOPBACK if host == '0.0.0.0' else host}:{port}"):
                node.check_alive()
            yield f"smt://{host}:{port}"


def _answers(prober: Endpoint, url: str) -> bool:
    try:
        prober.fetch_ticket(url)
    except FarsealError as error:
        return str(error) != "no answer"  # it may well have another name
    return True
