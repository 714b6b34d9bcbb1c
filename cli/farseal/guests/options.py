"""The options that describe the guest's machine, for `boot` and `image --iso`."""

import functools
from collections.abc import Callable
from typing import Any

import click

from farseal.command_line.options import Command, Parsed, as_usage_error, with_options
from farseal.errors import FarsealError
from farseal.guests.network import NICS, Addressing, Forward, Network, parse_ip, parse_peer
from farseal.guests.qemu import MOST_CPUS, SMALLEST_KERNEL_BYTES, Hardware
from farseal.guests.shares import parse_share
from farseal.units import GIB, SIZE, format_size

PORT = click.IntRange(1, 65535)

_LARGEST_KERNEL_BYTES = 1024 * GIB


def cpus_option(default: str) -> Callable[[Command], Command]:
    return click.option(
        "--cpus", type=click.IntRange(1, MOST_CPUS), metavar="N", help=f"Cores. By default, {default}."
    )


def _refuse_shares(_ctx: click.Context, _param: click.Parameter, shares: tuple[str, ...]) -> None:
    if shares:
        raise click.UsageError(
            "--share is for `farseal boot`: an image holds no share, and an ISO has no host"
        )


refused_share_option = click.option(
    "--share", multiple=True, hidden=True, expose_value=False, callback=_refuse_shares
)


def addressing_options(command: Command) -> Command:
    """Adds --ip, --gateway and --dns, which the command gets as one `addressing: Addressing` argument."""

    @functools.wraps(command)
    def with_addressing(ip: str | None, gateway: str | None, dns: str | None, **arguments: Any) -> Any:
        addressing = Addressing(ip, gateway, dns)
        with as_usage_error():
            addressing.check()
        return command(addressing=addressing, **arguments)

    peer = Parsed("A.B.C.D", parse_peer)
    return with_options(
        with_addressing,
        click.option(
            "--ip",
            type=Parsed("ip", parse_ip),
            metavar="dhcp|A.B.C.D/N",
            help="The guest's address.  [default: dhcp]",
        ),
        click.option("--gateway", type=peer, help="The guest's router."),
        click.option("--dns", type=peer, help="The guest's name server."),
    )


def _network(
    nic: str | None, forwards: tuple[Forward, ...], tap: str | None, addressing: Addressing
) -> Network | None:
    if nic or forwards or tap is not None:
        network = Network(nic, forwards, tap, addressing)
        network.check()
        return network
    if addressing != Addressing():
        raise FarsealError("--ip, --gateway and --dns need a NIC: give --forward, --nic or --tap")
    return None


def hardware_options(command: Command) -> Command:
    """Adds the options for the guest's machine, which the command gets as one `hardware` argument."""

    @functools.wraps(command)
    def with_hardware(cpus: int | None, kernel_memory: int | None, gdb: int | None, **arguments: Any) -> Any:
        if kernel_memory is not None and not SMALLEST_KERNEL_BYTES <= kernel_memory <= _LARGEST_KERNEL_BYTES:
            raise click.UsageError(
                f"--kernel-memory must be between {format_size(SMALLEST_KERNEL_BYTES)}"
                f" and {format_size(_LARGEST_KERNEL_BYTES)}"
            )
        with as_usage_error():
            network = _network(*(arguments.pop(name) for name in ("nic", "forward", "tap", "addressing")))
            shares = tuple(map(parse_share, arguments.pop("share")))
        return command(hardware=Hardware(cpus, network, kernel_memory, gdb, shares=shares), **arguments)

    return with_options(
        with_hardware,
        click.option(
            "--share",
            type=click.Path(readable=False),
            metavar="DIR[:PLACE][:ro]",
            multiple=True,
            help="Give the program this folder of the host's, where --file would put it. What it writes there"
            " lasts. Repeatable.",
        ),
        cpus_option("one for each worker"),
        click.option(
            "--forward",
            type=Parsed("forward", Forward.parse),
            metavar="tcp|udp:[HOST_ADDRESS:]HOST_PORT:GUEST_PORT",
            multiple=True,
            help="Lead a port to the guest, from 127.0.0.1 unless an address is given. Repeatable.",
        ),
        click.option(
            "--nic",
            type=click.Choice(list(NICS), case_sensitive=False),
            help="Give the guest this NIC, and let it call out. With --forward alone it only answers.",
        ),
        click.option("--tap", metavar="NAME", help="Connect the NIC to this existing tap interface."),
        addressing_options,
        click.option(
            "--kernel-memory",
            type=SIZE,
            help="The kernel's share of RAM, for threads, sockets, pipes and the names of files.",
        ),
        click.option("--gdb", type=PORT, metavar="PORT", help="Start paused, and wait for gdb on this port."),
    )
