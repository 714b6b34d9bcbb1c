"""`farseal demo`"""

from pathlib import Path

import click

from farseal.command_line.options import FOLDER
from farseal.guests.accelerator import accel_option
from farseal.paging import Paging

_DATA_BYTES = 280 << 20
_LINK_DELAY_NS = 25_000
_POINT_NS = 2 * 10**9


@click.command()
@click.option(
    "--out",
    type=FOLDER,
    default="farseal-demo",
    show_default=True,
    help="Where the results and the plot go.",
)
@accel_option
def demo(out: Path, accel: str | None) -> None:
    """Boot RocksDB on sealed far memory and sweep its latency.

    The unikernel holds 280 MiB of records in 56 MiB of local memory, and the RNIC seals the rest. The link to
    the memory node has 25 µs of added delay, which stands for a datacentre round trip. One guest busy-waits
    for pages and another yields, and they take turns at the same loads. It takes about two minutes.

    \b
    Example:
      farseal demo --out /tmp/demo
    """
    from farseal.measuring.applications import Application
    from farseal.measuring.subject import Setup
    from farseal.measuring.sweeping import Sweep, run_sweep

    # Like the paper's servers these never shed, so overload shows as queueing.
    pagings = [
        Paging(_DATA_BYTES // 5, fetch, "rnic", link_delay_ns=_LINK_DELAY_NS, shed_after_ns=0)
        for fetch in ("busy", "yield")
    ]
    places = [Setup("unikernel", paging, accel) for paging in pagings]
    run_sweep(
        Sweep(Application("rocksdb", _DATA_BYTES, seed=1), places, None, _POINT_NS, out, interleaved=True)
    )
