"""Runs one of the benchmark programs."""

import json
import os
import subprocess
from typing import Any

from farseal import child, native
from farseal.errors import FarsealError

Cases = dict[str, dict[str, float | str]]  # a benchmark's result: each case's value and unit, by name

QUICK = "FARSEAL_BENCH_QUICK" in os.environ  # one round, to see that a benchmark works: see docs/testing.md


def run(name: str, *arguments: str) -> dict[str, Any]:
    """Runs libexec/bench-NAME, and returns the JSON object that the program prints."""
    argv = [str(native.built(f"libexec/bench-{name}")), *arguments]
    with child.start(argv, stdout=subprocess.PIPE) as process:
        try:
            output, _ = process.communicate()
        finally:
            process.kill()
    if process.returncode != 0:
        raise FarsealError(f"the {name} benchmark ended with status {process.returncode}")
    return dict(json.loads(output))
