"""`farseal load`"""

from pathlib import Path

import click

from farseal.command_line.smt_options import SmtOptions, smt_options
from farseal.measuring import load_options
from farseal.measuring.faiss_options import FaissOptions, faiss_options
from farseal_loadgen.address import Address


@click.command()
@click.argument("url", callback=load_options.server_address)
@click.option(
    "--app",
    type=click.Choice([*load_options.APPS, load_options.ECHO]),
    required=True,
    help="What the server runs. `echo` is any server that sends each datagram back.",
)
@click.option(
    "--rate",
    required=True,
    callback=lambda _context, _option, word: load_options.parse_rate(word),
    metavar="N",
    help="Requests a second, such as 1000 or 50k.",
)
@load_options.duration_option
@load_options.warm_up_option
@load_options.size_option
@load_options.seed_option
@load_options.keys_option
@load_options.out_option
@load_options.pcap_option
@load_options.nic_option
@load_options.threads_option
@faiss_options
@smt_options(client=True)
def load(
    url: Address,
    app: str,
    rate: float,
    duration: int,
    warm_up: int | None,
    size: int,
    seed: int,
    zipf_theta: float | None,
    out: Path,
    pcap: Path | None,
    configure_nic: bool,
    threads: int | None,
    faiss: FaissOptions,
    smt: SmtOptions,
) -> None:
    """Put open-loop load on a udp:// or smt:// server at one rate.

    --size and --seed must be the ones that the server was started with.

    \b
    Example:
      farseal load udp://127.0.0.1:7000 --app rocksdb --rate 10k --duration 10s
    """
    load_options.check_keys(app, zipf_theta)
    load_options.check_threads(threads, url)
    secure = smt.checked_for(url, pcap or configure_nic)
    size = faiss.data_size(size)

    from farseal.measuring.applications import Application
    from farseal.measuring.subject import Remote
    from farseal.measuring.sweeping import Sweep, run_sweep

    remote = Remote(url, pcap, configure_nic, secure, threads)
    run_sweep(
        Sweep(Application(app, size, seed, faiss, zipf_theta), [remote], [rate], duration, out, warm_up)
    )
