"""`farseal load`"""

from pathlib import Path

import click

from farseal.measuring import load_options
from farseal.measuring.own_options import OwnOptions
from farseal.measuring.subject_options import RemoteOptions, SubjectOptions, remote_options, subject_options
from farseal_loadgen.address import Address


@click.command()
@click.argument("url", callback=load_options.server_address)
@subject_options
@click.option(
    "--rate",
    required=True,
    callback=lambda _context, _option, word: load_options.parse_rate(word),
    metavar="N",
    help="Requests a second, such as 1000 or 50k.",
)
@load_options.duration_option
@load_options.warm_up_option
@load_options.out_option
@remote_options
def load(
    url: Address,
    what: SubjectOptions | OwnOptions,
    rate: float,
    duration: int,
    warm_up: int | None,
    out: Path,
    way: RemoteOptions,
) -> None:
    """Put open-loop load on a udp://, tcp:// or smt:// server at one rate.

    Redis and memcached get their data from this command, under keys of its own, which it then removes. For
    `farseal serve`, --size and --seed must be the ones that it was started with.

    \b
    Examples:
      farseal load udp://127.0.0.1:7000 --app rocksdb --rate 10k --duration 10s
      farseal load tcp://127.0.0.1:6379 --app redis --mix ycsb-a --size 4M --rate 2k
      farseal load tcp://127.0.0.1:8000 --workload pages.py --rate 500
    """
    what.check_address(url)
    remote = way.remote(url)

    from farseal.measuring.sweeping import Sweep, run_sweep

    run_sweep(Sweep(what.subject(), [remote], [rate], duration, out, warm_up))
