"""`farseal doctor`"""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from pathlib import Path

import click

from farseal import machine
from farseal.command_line.options import EXISTING_FILE
from farseal.command_line.paging_options import credential_option, memnode_option, network_nodes
from farseal.doctor import basics, devices, guests, memory, nodes, swap
from farseal.doctor.finding import Finding, fail
from farseal.errors import FarsealError
from farseal.units import TIME

_TOPICS = (
    "install",
    "cpu",
    "qemu",
    "kvm",
    "userfaultfd",
    "memlock",
    "hugepages",
    "swap",
    "rdma",
    "timestamps",
    "memnode",
)
_COLOURS = {"ok": "green", "lacks": "yellow", "fail": "red"}

_Check = Callable[[], Iterable[Finding]]


def _findings(topic: str, check: _Check) -> Iterator[Finding]:
    """One check that breaks must not hide the others."""
    try:
        yield from check()
    except (FarsealError, OSError) as error:
        yield fail(topic, f"it could not be checked: {error}", "put right what it says, and try again")


def _show(finding: Finding) -> None:
    status = click.style(f"{finding.status:<5}", fg=_COLOURS[finding.status])
    click.echo(f"{status}  {finding.name:<11}  {finding.detail}")
    if finding.fix:
        click.echo(f"{'fix:':>18}  {finding.fix}")


@click.command()
@click.argument("topics", nargs=-1, type=click.Choice(_TOPICS, case_sensitive=False), metavar="[TOPIC]...")
@memnode_option
@credential_option
@click.option("--nic-keys", type=EXISTING_FILE, help="For checking a NIC that takes only wrapped keys.")
@click.option("--timeout", type=TIME, default="5s", show_default=True, help="How long a node is waited for.")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def doctor(
    topics: tuple[str, ...],
    memnode: tuple[str, ...],
    credential: Path | None,
    nic_keys: Path | None,
    timeout: int,
    as_json: bool,
) -> None:
    """Say what this machine can do, and the fix for each thing that it can't.

    The topics are install, cpu, qemu, kvm, userfaultfd, memlock, hugepages, swap, rdma, timestamps and
    memnode; by default, all. `lacks` marks what Farseal can do without. `fail` marks what would stop the
    command or the unikernel, or a node that cannot be used, and makes the exit status 1.

    \b
    Example:
      farseal doctor
      farseal doctor memnode --memnode tcp://127.0.0.1:7100
    """
    urls = network_nodes(memnode)
    if not urls and (credential or "memnode" in topics):
        raise click.UsageError("give the node to check, as --memnode URL")
    if timeout == 0:
        raise click.UsageError("--timeout must be longer than zero")
    checks: dict[str, _Check] = {
        "install": basics.installation,
        "cpu": basics.cpu,
        "qemu": guests.qemu,
        "kvm": guests.kvm,
        "userfaultfd": memory.userfaultfd,
        "memlock": memory.locked_memory,
        "hugepages": memory.huge_pages,
        "swap": swap.swap,
        "rdma": lambda: devices.rdma(nic_keys),
        "timestamps": devices.timestamps,
        "memnode": lambda: (nodes.memory_node(url, credential, timeout) for url in urls),
    }
    findings = []
    for topic in dict.fromkeys([*(topics or _TOPICS), "memnode"]):
        for finding in _findings(topic, checks[topic]):
            findings.append(finding)
            if not as_json:
                _show(finding)
    failed = list(dict.fromkeys(finding.name for finding in findings if finding.status == "fail"))
    if as_json:
        rows = [asdict(finding) for finding in findings]
        click.echo(
            json.dumps({"format": 1, "passed": not failed, "machine": machine.describe(), "checks": rows})
        )
    if failed:
        raise FarsealError(f"these checks failed: {', '.join(failed)}")
