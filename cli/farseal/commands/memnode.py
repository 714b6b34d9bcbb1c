"""farseal memnode, farseal drain and farseal tenant"""

import contextlib
import re
from pathlib import Path

import click

from farseal.errors import FarsealError
from farseal.memnode import service
from farseal.memnode.daemon import Daemon
from farseal.memnode.operator import request_drain
from farseal.memnode.tenants import add_tenant
from farseal.paging import NODE_URL, POOL_URL
from farseal.units import GIB, MIB, SIZE, TIME, format_size

_FILE = click.Path(dir_okay=False, path_type=Path)
_SECOND_NS = 10**9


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
@click.option("--size", required=True, type=SIZE, help="How much memory to serve.")
@click.option("--backing", type=_FILE, help="Keep the pool in this file (tmpfs, hugetlbfs, DAX).")
@click.option("--tenants", type=_FILE, help="Names, secrets and quotas. Needed except on loopback.")
@click.option(
    "--metrics", metavar="[HOST:]PORT", callback=_host_and_port, help="Serve Prometheus metrics here."
)
@click.option("--pool", type=POOL_URL, help="Register in this pool: etcd://HOST:PORT.")
@click.option("--advertise", type=NODE_URL, help="The address to register, if it is not --listen.")
@click.option(
    "--abandon-after",
    type=TIME,
    default="60s",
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
    if not 2 * MIB <= size <= 16000 * GIB:
        raise click.BadParameter("must be from 2M to 16000G", param_hint="--size")
    if not _SECOND_NS <= abandon_after <= 8 * 3600 * _SECOND_NS:
        raise click.BadParameter("must be from 1 second to 8 hours", param_hint="--abandon-after")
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


@click.command()
@click.argument("url", type=NODE_URL)
@click.option("--no-wait", is_flag=True, help="Return once the drain has begun.")
def drain(url: str, no_wait: bool) -> None:
    """Have a memory node's tenants move to other nodes, and then stop it.

    Run it on the node's machine. A tenant with nowhere to go keeps its memory, and the node waits for it.

    \b
    Example:
      farseal drain tcp://127.0.0.1:7100
    """
    last = None
    for progress in request_drain(url):
        if progress != last and progress["sessions"]:
            held = format_size(progress["held_bytes"])
            click.echo(f"farseal: draining; sessions left: {progress['sessions']}, holding {held}", err=True)
        last = progress
        if no_wait:
            return
    if last and last["sessions"]:
        raise FarsealError(f"{url} stopped before it had drained")
    click.echo(f"{url} has drained")


@click.command()
@click.argument("name")
@click.option("--tenants", required=True, type=_FILE, help="The nodes' file, which is made or added to.")
@click.option("--credential", required=True, type=_FILE, help="The tenant's file, which must be new.")
@click.option("--quota", type=SIZE, help="The most that it may hold on each node.  [default: no limit]")
def tenant(name: str, tenants: Path, credential: Path, quota: int | None) -> None:
    """Make a tenant with a new secret.

    A node reads its tenants file when it starts.

    \b
    Example:
      farseal tenant search --quota 8G --tenants tenants.txt --credential search.cred
    """
    add_tenant(name, quota, tenants, credential)
