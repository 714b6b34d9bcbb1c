"""`farseal top`"""

import itertools
import json
import time
from collections.abc import Iterable
from typing import Any

import click

from farseal import job_rates, jobs
from farseal.errors import FarsealError
from farseal.units import LONGEST_TIME, TIME, format_size

_ROW = "{:>7} {:<5} {:<15.15} {:>5} {:>21} {:>10} {:>10} {:>9} {:>9} {:>9} {:>7} {:>7}"
_HEADING = _ROW.format(
    *("JOB", "KIND", "PROGRAM", "PROCS", "LOCAL", "OUTSIDE", "REMOTE"),
    *("FAULTS/s", "FETCH/s", "WRITE/s", "P50 us", "P99 us"),
)
_ROWS_PER_HEADING = 24


def _row(view: dict[str, Any]) -> str:
    has_cap = view["kind"] not in ("disk", "swap")
    return _ROW.format(
        view["job"],
        view["kind"],
        jobs.printable(view["program"] or "-"),
        view["processes"],
        f"{format_size(view['local_bytes'])} / {format_size(view['cap_bytes'])}" if has_cap else "-",
        "-" if view["outside_bytes"] is None else format_size(view["outside_bytes"]),
        format_size(view["remote_bytes"]),
        *(f"{view[f'{name}_per_second']:,}" for name in ("faults", "fetches", "writebacks")),
        *("-" if view[name] is None else f"{view[name]:.1f}" for name in ("fetch_p50_us", "fetch_p99_us")),
    )


def _readings(watched: Iterable[jobs.Job]) -> dict[jobs.Job, jobs.Reading | jobs.NoAnswerError]:
    """Leaves out the jobs that have ended."""
    found: dict[jobs.Job, jobs.Reading | jobs.NoAnswerError] = {}
    for job in watched:
        try:
            if reading := job.read():
                found[job] = reading
        except jobs.NoAnswerError as error:
            found[job] = error
    return found


@click.command()
@click.argument("pid", type=click.IntRange(1), required=False)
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
    """Watch jobs until they end: programs, guests, disks and swap.

    It shows their memory, fault rate and fetch latency. PID is any of a job's processes or threads.
    Without it, every job that you may see is shown.

    \b
    Example:
      sudo farseal top
    """
    chosen = [jobs.find(pid)] if pid else None

    def watched() -> list[jobs.Job]:
        return chosen or [job for job in jobs.running() if job.is_ours]

    before = _readings(watched())
    if not before:
        raise FarsealError(f"process {pid} has ended" if pid else "there is no job" + jobs.hint_for_others())
    if chosen and not chosen[0].is_ours:
        raise FarsealError(str(before[chosen[0]]))
    rows = itertools.count()
    silent: set[jobs.Job] = set()
    for _ in range(count) if count else itertools.count():
        time.sleep(interval / 1e9)
        after = _readings(watched())
        if not after:
            return
        for job, new in after.items():
            if isinstance(new, jobs.NoAnswerError):
                if job not in silent:
                    click.echo(f"farseal: {new}", err=True)
            elif isinstance(old := before.get(job), dict):
                view = job_rates.between(job, old, new)
                if not as_json and next(rows) % _ROWS_PER_HEADING == 0:
                    click.echo(_HEADING)
                click.echo(json.dumps({"format": 1, **view}) if as_json else _row(view))
        silent = {job for job, new in after.items() if isinstance(new, jobs.NoAnswerError)}
        before = after
