"""`farseal check-nic`"""

import json
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path

import click

from farseal import child, native
from farseal.errors import FarsealError


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str


def _run_checks(device: str, nic_keys: Path | None) -> tuple[list[Check], str | None]:
    """Returns the checks that were made, and what kept the others from being made."""
    argv = [str(native.built("libexec/check-nic")), device, str(nic_keys or "")]
    # Our descriptors stay open, since the key file may be a shell's <(...).
    with child.start(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, close_fds=False) as process:
        try:
            output, errors = (text.decode(errors="replace") for text in process.communicate())
        finally:
            process.kill()
    # libmlx5 prints its own lines about failed requests.
    rows = [line.split("\t", 2) for line in output.splitlines()]
    checks = [Check(row[0], row[1] == "pass", row[2]) for row in rows if len(row) == 3]
    if process.returncode < 0:
        return checks, f"the check was ended by signal {-process.returncode}"
    if process.returncode > 0:
        return checks, errors.strip() or f"the check ended with status {process.returncode}"
    return checks, None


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
    checks, error = _run_checks(device, nic_keys)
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
