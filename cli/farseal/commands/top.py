"""`farseal top`"""

import itertools
import json
import time
from typing import Any

import click

from farseal import jobs
from farseal.errors import FarsealError
from farseal.units import LONGEST_TIME, TIME, format_size

_ROW = "{:>7} {:<15} {:>5} {:>21} {:>10} {:>9} {:>9} {:>9} {:>7} {:>7}"
_HEADING = _ROW.format(
    "JOB", "PROGRAM", "PROCS", "LOCAL", "REMOTE", "FAULTS/s", "FETCH/s", "WRITE/s", "P50 us", "P99 us"
)
_ROWS_PER_HEADING = 24


def _row(view: dict[str, Any]) -> str:
    return _ROW.format(
        view["job"],
        view["program"] or "(ended)",
        view["processes"],
        f"{format_size(view['local_bytes'])} / {format_size(view['cap_bytes'])}",
        format_size(view["remote_bytes"]),
        *(f"{view[f'{name}_per_second']:,}" for name in ("faults", "fetches", "writebacks")),
        *("-" if view[name] is None else f"{view[name]:.1f}" for name in ("fetch_p50_us", "fetch_p99_us")),
    )


def _readings(pid: int | None) -> dict[int, jobs.Reading]:
    found = {job: reading for job in jobs.running() if (reading := jobs.read(job))}
    return {job: reading for job, reading in found.items() if pid in (None, job, reading["program"])}


@click.command()
@click.argument("pid", type=int, required=False)
@click.option(
    "--interval",
    type=TIME.within("10ms", LONGEST_TIME),
    default="1s",
    show_default=True,
    help="The time between rows.",
)
@click.option("--count", type=click.IntRange(1), help="Stop after this many intervals.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each row.")
def top(pid: int | None, interval: int, count: int | None, as_json: bool) -> None:
    """Watch `farseal run` jobs until they end.

    It shows their fault rate, residency and fetch latency. PID is that of the command or of its program.
    Without it, every job that you may see is shown.

    \b
    Example:
      sudo farseal top
    """
    before = _readings(pid)
    if not before:
        which = "no `farseal run` job" if pid is None else f"no `farseal run` job with process id {pid}"
        raise FarsealError(f"there is {which}, or it is another user's (try sudo)")
    rows = itertools.count()
    for _ in range(count) if count else itertools.count():
        time.sleep(interval / 1e9)
        after = _readings(pid)
        if not after:
            return
        for job in sorted(before.keys() & after.keys()):
            view = jobs.between(job, before[job], after[job])
            if not as_json and next(rows) % _ROWS_PER_HEADING == 0:
                click.echo(_HEADING)
            click.echo(json.dumps({"format": 1, **view}) if as_json else _row(view))
        before = after
