"""Runs the check-nic program (built from fabric/verbs/check/) on one RDMA device."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from farseal import child, native


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str


def run(device: str, nic_keys: Path | None) -> tuple[list[Check], str | None]:
    """Returns the checks that were made, and what kept the others from being made."""
    argv = [str(native.built("libexec/check-nic")), device, str(nic_keys or "")]
    # Our descriptors stay open, since the key file may be a shell's <(...).
    process = child.run(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, close_fds=False)
    output, errors = (text.decode(errors="replace") for text in (process.stdout, process.stderr))
    # Lines without three fields are skipped: libmlx5 prints its own lines about failed requests.
    rows = [line.split("\t", 2) for line in output.splitlines()]
    checks = [Check(row[0], row[1] == "pass", row[2]) for row in rows if len(row) == 3]
    if process.returncode < 0:
        return checks, f"the check was ended by signal {-process.returncode}"
    if process.returncode > 0:
        return checks, errors.strip() or f"the check ended with status {process.returncode}"
    return checks, None
