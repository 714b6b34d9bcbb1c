"""`farseal demo`"""

from pathlib import Path

import click

from farseal.accelerator import accel_option
from farseal.options import FOLDER
from farseal.paging import Paging

_DATA_BYTES = 280 << 20
_POINT_NS = 3 * 10**9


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

    The unikernel holds 280 MiB of records in 56 MiB of local memory, and the RNIC seals the rest. It runs
    once busy-waiting for pages and once yielding, and takes a minute or two.

    \b
    Example:
      farseal demo --out /tmp/demo
    """
    from farseal.sweeping import Sweep, run_sweep

    pagings = [
        Paging(local_bytes=_DATA_BYTES // 5, fetch=fetch, crypto="rnic") for fetch in ("busy", "yield")
    ]
    run_sweep(
        Sweep(
            "rocksdb", "unikernel", _DATA_BYTES, pagings, None, _POINT_NS, seed=1, out=out, accelerator=accel
        )
    )
