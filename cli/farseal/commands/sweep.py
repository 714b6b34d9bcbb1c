"""`farseal sweep`"""

from pathlib import Path

import click

from farseal.command_line.paging_options import paging_options
from farseal.command_line.smt_options import SmtOptions, smt_options
from farseal.guests.accelerator import accel_option, check_host
from farseal.measuring import load_options
from farseal.measuring.faiss_options import FaissOptions, faiss_options
from farseal.paging import Paging
from farseal_loadgen.address import Address


def _parse_rates(_context: click.Context, _option: click.Parameter, text: str | None) -> list[float] | None:
    return None if text is None else [load_options.parse_rate(word) for word in text.split(",")]


@click.command()
@click.option(
    "--app",
    type=click.Choice([*load_options.APPS, load_options.ECHO]),
    required=True,
    help="The application to serve. `echo` is for --target.",
)
@load_options.host_option
@accel_option
@load_options.size_option
@click.option(
    "--rates",
    callback=_parse_rates,
    metavar="N,N,...",
    help="Requests a second, such as 1000,5k. By default, from light load to just past the measured peak.",
)
@load_options.duration_option
@load_options.warm_up_option
@load_options.seed_option
@load_options.keys_option
@load_options.out_option
@click.option(
    "--target",
    callback=load_options.server_address,
    metavar="udp|smt://HOST:PORT",
    help="Sweep this server, which is already up with the same --size and --seed.",
)
@load_options.pcap_option
@load_options.nic_option
@load_options.threads_option
@faiss_options
@smt_options(client=True)
@paging_options("boot", local_default="a fifth of the data", lists=True)
def sweep(
    app: str,
    host: str,
    size: int,
    rates: list[float] | None,
    duration: int,
    warm_up: int | None,
    seed: int,
    zipf_theta: float | None,
    out: Path,
    target: Address | None,
    pcap: Path | None,
    configure_nic: bool,
    threads: int | None,
    faiss: FaissOptions,
    smt: SmtOptions,
    pagings: list[Paging],
    accel: str | None,
) -> None:
    """Measure latency against open-loop load.

    Starts a fresh compute node for each combination of --fetch and --crypto, which take comma lists. A fifth
    of the data is local unless --local is given. With --target it starts nothing.

    \b
    Examples:
      farseal sweep --app rocksdb --host linux --fetch busy,yield --crypto vaes,rnic
      farseal sweep --app rocksdb --target udp://127.0.0.1:7000
    """
    if target and (given := load_options.given_node_options(click.get_current_context())):
        raise click.UsageError(f"{given[0]} cannot be set with --target: give it to `farseal serve`")
    needs_target = {
        "--app echo": app == load_options.ECHO,
        "--pcap": pcap,
        "--enable-nic-timestamps": configure_nic,
    }
    for option, is_given in needs_target.items():
        if is_given and not target:
            raise click.UsageError(f"{option} needs --target")
    load_options.check_keys(app, zipf_theta)
    load_options.check_threads(threads, target)
    check_host(accel, host)
    secure = smt.checked_for(target, pcap or configure_nic)
    size = faiss.data_size(size)
    if not target:
        load_options.check_room(size, pagings[0])
    pagings = [] if target else [paging.with_default_local(size // 5) for paging in pagings]

    from farseal.measuring.applications import Application
    from farseal.measuring.subject import Remote, Setup
    from farseal.measuring.sweeping import Sweep, run_sweep

    remotes = [Remote(target, pcap, configure_nic, secure, threads)] if target else []
    places: list[Setup | Remote] = [*remotes, *(Setup(host, paging, accel) for paging in pagings)]
    run_sweep(Sweep(Application(app, size, seed, faiss, zipf_theta), places, rates, duration, out, warm_up))
