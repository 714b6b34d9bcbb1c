"""`farseal memnode`"""

import contextlib
import re
from pathlib import Path

import click

from farseal.command_line.options import FILE
from farseal.command_line.paging_options import NODE_URL, POOL_URL
from farseal.memnode import service
from farseal.memnode.daemon import Daemon
from farseal.units import SIZE, TIME


def _host_and_port(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> tuple[str, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(?:(\[[^]]+]|[^:]*):)?(\d{1,5})", text.strip(), re.ASCII)
    if not match or int(match[2]) > 65535:
        raise click.BadParameter(f"{text!r} is not HOST:PORT")
    return match[1] or "127.0.0.1", int(match[2])


@click.command()
@click.option(
    "--listen", required=True, type=NODE_URL, help="tcp:// or rdma://HOST:PORT. Port 0 takes any free one."
)
@click.option("--size", required=True, type=SIZE.within("2M", "16000G"), help="How much memory to serve.")
@click.option("--backing", type=FILE, help="Keep the pool in this file (tmpfs, hugetlbfs, DAX).")
@click.option("--tenants", type=FILE, help="Names, secrets and quotas. Needed except on loopback.")
@click.option(
    "--metrics", metavar="[HOST:]PORT", callback=_host_and_port, help="Serve Prometheus metrics here."
)
@click.option("--pool", type=POOL_URL, help="Register in this pool: etcd://HOST:PORT.")
@click.option("--advertise", type=NODE_URL, help="The address to register, if it is not --listen.")
@click.option(
    "--abandon-after",
    type=TIME.within("1s", "8h"),
    default="120s",
    show_default=True,
    help="Reclaim the memory of a tenant whose machine has been silent for this long.",
)
def memnode(
    listen: str,
    size: int,
    backing: Path | None,
    tenants: Path | None,
    metrics: tuple[str, int] | None,
    pool: str | None,
    advertise: str | None,
    abandon_after: int,
) -> None:
    """Serve memory to other machines, until SIGINT or SIGTERM.

    Prints `listening on URL` when it is ready. SIGUSR1 drains it, as `farseal drain` does.

    \b
    Example:
      farseal memnode --listen tcp://127.0.0.1:7100 --size 4G
    """
    if advertise and not pool:
        raise click.UsageError("--advertise needs --pool")

    service.raise_limits()
    with contextlib.ExitStack() as stack:
        daemon = stack.enter_context(
            contextlib.closing(Daemon(listen, size, backing, tenants, abandon_after))
        )
        metrics_url = None
        if metrics:
            from farseal.memnode.metrics import serve_metrics

            metrics_url = stack.enter_context(serve_metrics(*metrics, daemon.status))
        if pool:
            daemon.announce(pool, advertise)
        service.run_until_stopped(daemon, metrics_url)
