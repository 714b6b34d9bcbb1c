"""farseal sweep"""

import re
from pathlib import Path

import click

from farseal.faiss_options import FaissOptions, faiss_options
from farseal.paging import PagingFlags, paging_options
from farseal.units import SIZE, TIME

_RATE = re.compile(r"(\d+\.?\d*|\.\d+)([km]?)", re.IGNORECASE)
_RATE_SCALES = {"": 1, "k": 1_000, "m": 1_000_000}
_SMALLEST_SIZE, _LARGEST_SIZE = 1 << 20, 1 << 40
_SHORTEST_DURATION_NS, _LONGEST_DURATION_NS = 10**7, 3600 * 10**9


def _parse_rates(_context: click.Context, _option: click.Parameter, text: str | None) -> list[float] | None:
    if text is None:
        return None
    rates = []
    for word in text.split(","):
        match = _RATE.fullmatch(word.strip())
        rate = float(match[1]) * _RATE_SCALES[match[2].lower()] if match else 0
        if rate <= 0:
            raise click.BadParameter(f"{word!r} is not a rate above zero, such as 1000 or 2.5k")
        rates.append(round(rate, 6))
    return rates


@click.command()
@click.option(
    "--app", type=click.Choice(["array", "rocksdb", "faiss"]), required=True, help="The application to serve."
)
@click.option("--host", type=click.Choice(["unikernel", "linux"]), default="unikernel", show_default=True)
@click.option(
    "--size", type=SIZE, default="280M", show_default=True, help="Data. A fifth is local by default."
)
@click.option(
    "--rates",
    callback=_parse_rates,
    metavar="N,N,...",
    help="Requests a second, such as 1000,5k. By default, from light load to just past the measured peak.",
)
@click.option("--duration", type=TIME, default="3s", show_default=True, help="Of each point.")
@click.option(
    "--seed", type=click.IntRange(0, 2**64 - 1), default=1, metavar="N", help="Of the data and the load."
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="farseal-results",
    show_default=True,
    help="Where the results and the plot go.",
)
@faiss_options
@paging_options(lists=True)
def sweep(
    app: str,
    host: str,
    size: int,
    rates: list[float] | None,
    duration: int,
    seed: int,
    out: Path,
    faiss: FaissOptions,
    paging: PagingFlags,
) -> None:
    """Measure latency against open-loop load.

    Starts a fresh compute node for each combination of --fetch and --crypto, which take comma lists.

    \b
    Example:
      farseal sweep --app rocksdb --host linux --fetch busy,yield --crypto vaes,rnic
    """
    if not _SMALLEST_SIZE <= size <= _LARGEST_SIZE:
        raise click.BadParameter("must be from 1M to 1T", param_hint="--size")
    if not _SHORTEST_DURATION_NS <= duration <= _LONGEST_DURATION_NS:
        raise click.BadParameter("must be from 10ms to 3600s", param_hint="--duration")
    size = faiss.data_size(size)
    pagings = paging.combinations(default_local_bytes=size // 5)

    from farseal.sweeping import Sweep, run_sweep

    run_sweep(Sweep(app, host, size, pagings, rates, duration, seed, out, faiss))
