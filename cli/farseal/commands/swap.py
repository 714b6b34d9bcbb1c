"""`farseal swap`"""

import json
import os
from typing import Any

import click

from farseal.command_line.metrics_option import Metrics, job_metrics_option
from farseal.command_line.options import Group
from farseal.command_line.paging_options import paging_options
from farseal.errors import FarsealError
from farseal.page import PAGE_BYTES
from farseal.paging import Paging
from farseal.swap import switch
from farseal.units import LONGEST_TIME, SIZE, TIME, format_size

# Counters that an operator should see unless they are 0.
_TROUBLE = {
    "absent_nodes": "nodes out of reach",
    "unprotected_bytes": "short of copies",
    "integrity_failures": "bad pages read",
    "io_errors": "failed requests",
}


@click.group(cls=Group)
def swap() -> None:
    """Let Linux swap any memory to sealed far memory.

    It covers what `farseal run` cannot: shared memory, stacks, containers and debugged programs.

    \b
    Example:
      sudo farseal swap on --size 8G --memnode tcp://node1:7100
    """


@swap.command()
@click.option("--size", required=True, type=SIZE.within("1M", "15T"), help="The nodes must have room for it.")
@click.option(
    "--priority",
    type=click.IntRange(0, 32767),
    metavar="N",
    default=1,
    show_default=True,
    help="Linux fills swap of a higher priority first. Unless it was given one, other swap has a lower one.",
)
@paging_options("disk")
@job_metrics_option
def on(size: int, priority: int, paging: Paging, metrics: Metrics) -> None:
    """Start the server, and return once Linux swaps to it.

    The server's later messages go to the kernel's log.

    \b
    Example:
      sudo farseal swap on --size 8G --replicas 2 --memnode tcp://node1:7100 --memnode tcp://node2:7100
    """
    if not (paging.memnodes or paging.pool):
        raise click.UsageError(
            "give --memnode or --pool: swap cannot use the embedded node, whose memory is the server's own"
        )
    for name, _, value in (word.partition("=") for word in paging.words()):
        if value.startswith(("/dev/std", "/dev/fd/", "/proc/self/")):
            raise click.UsageError(f"--{name} needs a file, since the server inherits no descriptor")
    switch.turn_on(paging, size - size % PAGE_BYTES, priority, metrics)
    _show(switch.status())


for _option in on.params:
    if isinstance(_option, click.Option) and _option.name == "memnodes" and _option.help:
        _option.help = _option.help.partition("  [default")[0]  # which is the embedded node


def _show(facts: dict[str, Any]) -> None:
    if facts["state"] == "off":
        click.echo("swap is off")
        return
    nodes = [*facts["memnodes"], *(["a pool"] if facts["uses_pool"] else [])]
    rows = {
        "used": f"{format_size(facts['used_bytes'])} of {format_size(facts['size_bytes'])}",
        "priority": facts["priority"],
        "nodes": ", ".join(nodes),
        "replicas": facts["replicas"],
        "server": f"process {facts['server']}",
        "metrics": facts["metrics"],
    }
    if counters := facts["counters"]:
        rows["pages"] = f"{counters['writebacks']:,} written, {counters['fetches']:,} read"
        troubles = [
            f"{what}: {format_size(counters[name]) if name.endswith('_bytes') else counters[name]}"
            for name, what in _TROUBLE.items()
            if counters.get(name)
        ]
        rows["health"] = f"{'; '.join(troubles)} (see `dmesg`)" if troubles else "good"
    elif facts["state"] == "on":
        rows["health"] = "the server does not answer" if os.geteuid() == 0 else "only root can see it"
    click.echo(f"swap {'is on' if facts['state'] == 'on' else 'has failed'}, at {facts['device']}")
    for name, value in rows.items():
        if value is not None:
            click.echo(f"  {name:<8}  {value}")


@swap.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with every counter.")
def status(as_json: bool) -> None:
    """Show whether swap is on, and how it is doing.

    The exit status is 0 if it is on, 3 if it is off, and 1 if its server has died.

    \b
    Example:
      sudo farseal swap status
    """
    facts = switch.status()
    if as_json:
        click.echo(json.dumps({"format": 1, **facts}))
    else:
        _show(facts)
    if facts["state"] == "failed":
        raise FarsealError("the server has died, and the pages in swap are lost; run `farseal swap off`")
    if facts["state"] == "off":
        raise SystemExit(3)


@swap.command()
@click.option(
    "--wait", type=TIME.within("0", LONGEST_TIME), default="0", help="Wait this long for room and nodes."
)
@click.option("--force", is_flag=True, help="Give up the pages whose nodes are out of reach.")
def off(wait: int, force: bool) -> None:
    """Bring the pages back, and stop the server.

    If they would not fit in this machine's memory, or under a cgroup's limit, swap stays on. It also
    stays on while their nodes are out of reach.

    \b
    Example:
      sudo farseal swap off
    """
    click.echo("swap is off" if switch.turn_off(wait, force) else "swap was not on")
