"""`farseal drain`"""

import click

from farseal.command_line.paging_options import NODE_URL
from farseal.errors import FarsealError
from farseal.memnode.operator import request_drain
from farseal.units import format_size
from farseal_loadgen.progress import stage


@click.command()
@click.argument("url", type=NODE_URL)
@click.option("--no-wait", is_flag=True, help="Return once the drain has begun.")
def drain(url: str, no_wait: bool) -> None:
    """Move a memory node's tenants to other nodes, and stop it.

    Run it on the node's machine. A tenant with nowhere to go keeps its memory, and the node waits for it.

    \b
    Example:
      farseal drain tcp://127.0.0.1:7100
    """
    reports = request_drain(url)
    first = last = next(reports)
    if no_wait:
        return
    with stage("draining") as show:
        for last in reports:
            left = f"sessions left: {last['sessions']}, with {format_size(last['held_bytes'])}"
            show(1 - last["held_bytes"] / max(first["held_bytes"], 1), left)
        if last["sessions"]:
            raise FarsealError(f"{url} stopped before it had drained")
    click.echo(f"{url} has drained")
