"""The scenarios of tests/programs/regions/, and the ways in which each can run."""

import subprocess
from pathlib import Path

from helpers import program

PROGRAM = str(Path(program("regions")).resolve())

# How faults are served, and whether the program first gives up its privilege.
WAYS = [("alone",), ("threads",), ("threads", "nobody"), ("signal",), ("signal-unchecked",)]

EVICTING = (
    "registered_buffer",
    "direct_reads",
    "emptying",
    "mapping_",
    "protecting",
    "unsignalled_child",
)


def applies(name, way):
    if way == ("signal-unchecked",):  # which differs from `signal` only in how pages leave
        return name.startswith(EVICTING) and not name.startswith("unsignalled_")
    if name.startswith("privileged_"):
        return "signal" not in way and "nobody" not in way
    return not (name.startswith("unsignalled_") and "signal" in way)


# The others have tests of their own.
CASES = [
    (name, *way)
    for name in subprocess.check_output([PROGRAM], text=True).split()
    for way in WAYS
    if not name.startswith(("alone_", "stopped_")) and applies(name, way)
]
