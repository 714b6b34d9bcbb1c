"""`farseal sweep`"""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from farseal.command_line.options import TakesProgram, as_usage_error
from farseal.command_line.paging_options import Names
from farseal.command_line.swept_paging import Pagings, repeats_option, swept_paging_options
from farseal.guests.accelerator import accel_option
from farseal.measuring import load_options
from farseal.measuring.own_options import OwnOptions, program_options
from farseal.measuring.subject_options import RemoteOptions, SubjectOptions, remote_options, subject_options
from farseal_loadgen.address import Address

if TYPE_CHECKING:
    from farseal.measuring.subject import Remote, Setup

_GUESTS = ("unikernel", "linux-swap")


def _parse_rates(_context: click.Context, _option: click.Parameter, text: str | None) -> list[float] | None:
    return None if text is None else [load_options.parse_rate(word) for word in text.split(",")]


@click.command(cls=TakesProgram, options_metavar="[OPTIONS] [-- PROGRAM ARGS...]")
@subject_options
@program_options
@click.option(
    "--host",
    "hosts",
    type=Names(("unikernel", "linux", "run", "linux-swap"), lists=True),
    default="unikernel",
    show_default=True,
    help="Where the server runs. `run` and `linux-swap` are for a server with sockets of its own.",
)
@accel_option
@click.option(
    "--rates",
    callback=_parse_rates,
    metavar="N,N,...",
    help="Requests a second, such as 1000,5k. By default, from light load to just past the measured peak.",
)
@load_options.duration_option
@load_options.warm_up_option
@repeats_option
@load_options.out_option
@click.option(
    "--target",
    callback=load_options.server_address,
    metavar="udp|tcp|smt://HOST:PORT",
    help="Sweep this server, which is already up, as `farseal load` does.",
)
@remote_options
@swept_paging_options("boot", records_if=lambda arguments: not arguments["target"])
def sweep(
    what: SubjectOptions | OwnOptions,
    hosts: tuple[str, ...],
    accel: str | None,
    rates: list[float] | None,
    duration: int,
    warm_up: int | None,
    repeats: int,
    out: Path,
    target: Address | None,
    way: RemoteOptions,
    pagings: Pagings,
) -> None:
    """Measure latency against open-loop load.

    Starts a fresh server for each combination of --host, --local, --fetch, --crypto, --prefetch and
    --eviction, which take comma lists. A fifth of the data is local unless --local is given. With --target it
    starts nothing.

    \b
    Examples:
      farseal sweep --app rocksdb --host linux --fetch busy,yield --crypto vaes,rnic
      farseal sweep --app redis --host run --mix ycsb-a --local 10%,20%,50%
      farseal sweep --workload squares.py --host linux -- ./squares
      farseal sweep --app rocksdb --target udp://127.0.0.1:7000
    """
    places: Sequence[Setup | Remote]
    if target:
        if given := load_options.given_node_options(click.get_current_context()):
            raise click.UsageError(
                f"{given[0]} cannot be set with --target: give it to the server's own command"
            )
        what.check_address(target)
        places = [way.remote(target)]
    else:
        what.check_hosts(hosts)
        way.refuse_any()
        places = _setups(what, hosts, accel, pagings)

    from farseal.measuring.sweeping import Sweep, run_sweep

    shares = pagings.shares_of(what.size_bytes)
    run_sweep(
        Sweep(what.subject(), places, rates, duration, out, warm_up, repeats=repeats, local_shares=shares)
    )


def _setups(
    what: SubjectOptions | OwnOptions, hosts: Sequence[str], accel: str | None, pagings: Pagings
) -> "list[Setup]":
    """Among several hosts, each takes the options that mean something on it."""
    if accel and not any(host in _GUESTS for host in hosts):
        raise click.UsageError("--accel is for --host unikernel and --host linux-swap")
    sized = pagings.for_data(what.size_bytes)
    load_options.check_room(what.size_bytes or 0, sized[0])

    from farseal.measuring import hosts as network_hosts
    from farseal.measuring.subject import Setup

    setups = []
    for host, paging in itertools.product(hosts, sized):
        is_shared = what.has_sockets and len(hosts) > 1
        own = network_hosts.options_for(host, paging) if is_shared else paging
        setups.append(Setup(host, own, accel if host in _GUESTS else None))
        if what.has_sockets:
            with as_usage_error():
                network_hosts.check_options(host, own, setups[-1].accelerator)
    return list(dict.fromkeys(setups))
