"""`farseal memnode`"""

import contextlib
from pathlib import Path

import click

from farseal.command_line.metrics_option import metrics_option
from farseal.command_line.options import FILE
from farseal.command_line.paging_options import NODE_URL, POOL_URL
from farseal.memnode import service
from farseal.memnode.daemon import Daemon
from farseal.memnode.reloading import Reloader
from farseal.swap import local_nodes
from farseal.units import SIZE, TIME


@click.command()
@click.option(
    "--listen", required=True, type=NODE_URL, help="tcp:// or rdma://HOST:PORT. Port 0 takes any free one."
)
@click.option("--size", required=True, type=SIZE.within("2M", "16000G"), help="How much memory to serve.")
@click.option("--backing", type=FILE, help="Keep the pool in this file (tmpfs, hugetlbfs, DAX).")
@click.option("--tenants", type=FILE, help="Names, secrets and quotas. Needed except on loopback.")
@metrics_option
@click.option("--pool", type=POOL_URL, help="Register in this pool: etcd://HOST:PORT, or etcds:// for TLS.")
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

    Prints `listening on URL` when it is ready. SIGHUP reloads its tenants, and SIGUSR1 drains it, as
    `farseal drain` does.

    \b
    Example:
      farseal memnode --listen tcp://127.0.0.1:7100 --size 4G
    """
    if advertise and not pool:
        raise click.UsageError("--advertise needs --pool")

    service.defer_signals()
    service.raise_limits()
    reloader = Reloader(tenants)
    with contextlib.ExitStack() as stack:
        daemon = stack.enter_context(
            contextlib.closing(Daemon(listen, size, backing, tenants, abandon_after))
        )
        node = service.Service(daemon, reloader)
        is_set_aside = backing or daemon.status()["pages"] == "huge"
        stack.enter_context(local_nodes.answering(daemon.url, 0 if is_set_aside else size, bool(pool)))
        metrics_url = None
        if metrics:
            from farseal.memnode.metrics import serve_metrics

            metrics_url = stack.enter_context(serve_metrics(*metrics, node.status))
        if pool:
            daemon.announce(pool, advertise)
        node.run(metrics_url)
