"""`farseal check-nic`"""

import json
from dataclasses import asdict
from pathlib import Path

import click

from farseal.doctor import nic_check
from farseal.errors import FarsealError


@click.command("check-nic")
@click.option(
    "--device", metavar="NAME", default="", help="As `rdma link` names it. Default: the first able one."
)
@click.option("--nic-keys", type=click.Path(path_type=Path), help="For a NIC that takes only wrapped keys.")
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
def check_nic(device: str, nic_keys: Path | None, as_json: bool) -> None:
    """Check that an mlx5 NIC seals and opens pages as the CPU does.

    It needs no memory node, and exits with 1 unless every check passes.

    \b
    Example:
      farseal check-nic --device mlx5_0
    """
    checks, error = nic_check.run(device, nic_keys)
    failed = [check.name for check in checks if not check.passed]
    if as_json:
        passed = not failed and error is None
        click.echo(
            json.dumps({"format": 1, "passed": passed, "error": error, "checks": [*map(asdict, checks)]})
        )
    else:
        for check in checks:
            click.echo(f"{'pass' if check.passed else 'FAIL'}  {check.name:<14}  {check.detail}")
    if error is not None:
        raise FarsealError(error)
    if failed:
        raise FarsealError(f"the NIC check failed: {', '.join(failed)}")
