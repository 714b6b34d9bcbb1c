"""Runs one of the benchmark programs."""

import json
import os
import subprocess
from typing import Any

from farseal import child, native
from farseal.errors import FarsealError

Cases = dict[str, dict[str, float | str]]  # a benchmark's result: each case's value and unit, by name

_QUICK_VARIABLE = "FARSEAL_BENCH_QUICK"
QUICK = _QUICK_VARIABLE in os.environ  # one round, to see that a benchmark works: see docs/testing.md


def run(name: str, *arguments: str, is_quick: bool = False) -> dict[str, Any]:
    """Runs libexec/bench-NAME, and returns the JSON object that the program prints."""
    argv = [str(native.built(f"libexec/bench-{name}")), *arguments]
    environment = os.environ | ({_QUICK_VARIABLE: "1"} if is_quick else {})
    with child.start(argv, stdout=subprocess.PIPE, env=environment) as process:
        try:
            output, _ = process.communicate()
        finally:
            process.kill()
    if process.returncode != 0:
        raise FarsealError(f"the {name} benchmark ended with status {process.returncode}")
    return dict(json.loads(output))
