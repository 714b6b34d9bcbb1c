"""Runs fabric/verbs/check/ on one RDMA device."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from farseal import native


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str


def run(device: str, nic_keys: Path | None) -> tuple[list[Check], str | None]:
    """Returns the checks that were made, and what kept the others from being made."""
    result = subprocess.run(
        [native.built("libexec/check-nic"), device, nic_keys or ""],
        capture_output=True,
        text=True,
        errors="replace",
        close_fds=False,  # the key file may be a shell's <(...)
        check=False,
    )
    # libmlx5 prints its own lines about failed requests.
    rows = [line.split("\t", 2) for line in result.stdout.splitlines()]
    checks = [Check(row[0], row[1] == "pass", row[2]) for row in rows if len(row) == 3]
    if result.returncode < 0:
        return checks, f"the check was ended by signal {-result.returncode}"
    if result.returncode > 0:
        return checks, result.stderr.strip() or f"the check ended with status {result.returncode}"
    return checks, None
