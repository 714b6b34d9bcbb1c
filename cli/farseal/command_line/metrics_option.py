"""--metrics [HOST:]PORT"""

import contextlib
import functools
import os
import re
from typing import Any

import click

from farseal.command_line.options import Command


def _host_and_port(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> tuple[str, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(?:(\[[^]]+]|[^:]*):)?(\d{1,5})", text.strip(), re.ASCII)
    if not match or int(match[2]) > 65535:
        raise click.BadParameter(f"{text!r} is not PORT or HOST:PORT")
    return match[1] or "127.0.0.1", int(match[2])


# The command gets `metrics`: a host and a port, or None.
metrics_option = click.option(
    "--metrics",
    metavar="[HOST:]PORT",
    callback=_host_and_port,
    help="Serve Prometheus metrics here. HOST is 127.0.0.1 by default, and port 0 takes any free one.",
)


class Metrics:
    """The port of a job's --metrics, already bound."""

    def __init__(self, address: tuple[str, int] | None) -> None:
        self._listener = None
        self._says_url = bool(address and address[1] == 0)
        self.url: str | None = None
        if address:
            from farseal.metrics.listener import listen

            self._listener, self.url = listen(*address)

    def export(self, job_id: int | None = None) -> None:
        """Hands the port to the exporter of that job, or of the one that this process becomes.

        It forks, so no other thread may be running."""
        if not self._listener:
            return
        from farseal.metrics import exporter

        exporter.start(self._listener, job_id or os.getpid())
        self.close()
        if self._says_url:
            click.echo(f"farseal: metrics at {self.url}", err=True)

    def close(self) -> None:
        if self._listener:
            self._listener.close()


def job_metrics_option(command: Command) -> Command:
    """The command gets `metrics: Metrics`, and calls its export() whether or not the option was given."""

    @functools.wraps(command)
    def with_metrics(metrics: tuple[str, int] | None, **arguments: Any) -> Any:
        with contextlib.closing(Metrics(metrics)) as bound:
            return command(metrics=bound, **arguments)

    return metrics_option(with_metrics)
