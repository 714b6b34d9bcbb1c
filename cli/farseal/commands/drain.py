"""`farseal drain`"""

import contextlib
import os
import sys
import time
from typing import Any

import click

from farseal.command_line.paging_options import NODE_URL
from farseal.errors import FarsealError
from farseal.memnode.operator import request_drain
from farseal.units import format_size
from farseal_loadgen.progress import stage

_LINE_SECONDS = 1
_OLD_NODE_SECONDS = 5
_OLD_NODE_WAIT = "waiting: this node's release does not tell why, but its tenants may be waiting for room"


def _say(line: str) -> None:
    with contextlib.suppress(OSError):  # the exit status still tells when the node has drained
        print(f"farseal: {line}", file=sys.stderr, flush=True)


def _bytes_left(report: dict[str, Any]) -> int:
    return int(report.get("bytes_to_move", report["held_bytes"]))


@click.command()
@click.argument("url", type=NODE_URL)
@click.option("--no-wait", is_flag=True, help="Return once the drain has begun.")
def drain(url: str, no_wait: bool) -> None:
    """Move a memory node's tenants to other nodes, and stop it.

    Run it on the node's machine. It shows its progress, and returns once the node has exited. A tenant with
    nowhere to go keeps its memory, and the node waits for it.

    \b
    Example:
      farseal drain tcp://127.0.0.1:7100
    """
    reports = request_drain(url)
    last = next(reports)
    if no_wait:
        return
    has_bar = os.isatty(2) and os.environ.get("TERM") != "dumb"
    began, most, said, said_at = time.monotonic(), 1, "", -float(_LINE_SECONDS)
    waits: list[str] = []
    with stage("draining") as show:
        while True:
            most = max(most, left := _bytes_left(last))
            note = f"{format_size(left)} left, in {last['sessions']} session{'s' * (last['sessions'] != 1)}"
            show(1 - left / most, note)
            elapsed = time.monotonic() - began
            if not has_bar and last["sessions"] and note != said and elapsed - said_at >= _LINE_SECONDS:
                _say(f"draining, {note}")
                said, said_at = note, elapsed
            earlier, waits = waits, last.get("waits", [_OLD_NODE_WAIT] * (elapsed > _OLD_NODE_SECONDS))
            for wait in waits:
                if wait not in earlier:
                    _say(wait)
            if (report := next(reports, None)) is None:
                break
            last = report
        if last["sessions"]:
            raise FarsealError(f"{url} stopped before it had drained")
    click.echo(f"{url} has drained")
