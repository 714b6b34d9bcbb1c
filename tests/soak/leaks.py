"""What this process's descendants hold."""

import contextlib
import ctypes
import os
import re
from collections import Counter
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
# Connections and their buffers are made on first use, so a little growth is no leak.
_SLACK = {"descriptors": 8, "threads": 2, "KiB": 12 << 10}


def adopt_orphans():
    """So that a process that outlives its parent is still found."""
    assert ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)) == 0


def descendants():
    """The living ones, with their names."""
    processes = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            pid, name, state, parent = re.match(r"(\d+) \((.*)\) (\S) (\d+)", stat.read_text(), re.S).groups()
            processes[int(pid)] = (int(parent), name, state)
    found = {os.getpid()}
    while more := {pid for pid, (parent, *_) in processes.items() if parent in found} - found:
        found |= more
    return {pid: processes[pid][1] for pid in found - {os.getpid()} if processes[pid][2] != "Z"}


def holdings(pids):
    total = Counter()
    for pid in pids:
        status = dict(re.findall(r"(\w+):\s+(\d+)", Path(f"/proc/{pid}/status").read_text()))
        total.update(
            descriptors=len(os.listdir(f"/proc/{pid}/fd")),
            threads=int(status["Threads"]),
            KiB=int(status["RssAnon"]),
        )
    return total


def growth(before, pids):
    """What they hold beyond that, if it is too much."""
    return {name: more for name, more in (holdings(pids) - before).items() if more > _SLACK[name]}
