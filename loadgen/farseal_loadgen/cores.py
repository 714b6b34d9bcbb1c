"""How many sending threads this machine has room for."""

import os
import time
from contextlib import suppress
from pathlib import Path

_MOST_BY_DEFAULT = 8
_WATCH_SECONDS = 0.1


def default_threads(server_is_local: bool) -> int:
    """One free core is left for building requests, and half of the rest for a server on this machine."""
    spare = free_cores() - 1
    return max(1, min(spare // 2 if server_is_local else spare, _MOST_BY_DEFAULT))


def free_cores(root: Path = Path("/")) -> int:
    """The cores that this process may use and that are mostly idle now, within its cgroups' CPU quotas."""
    allowed = os.sched_getaffinity(0)
    before = _ticks(root)
    time.sleep(_WATCH_SECONDS)
    after = _ticks(root)
    busy = {
        core
        for core in before.keys() & after.keys()
        if after[core][0] - before[core][0] > after[core][1] - before[core][1]
    }
    return min([len(allowed - busy), *_quotas(root)])


def _ticks(root: Path) -> dict[int, tuple[int, int]]:
    """Each core's busy and idle time so far."""
    ticks = {}
    with suppress(OSError):
        for name, *words in map(str.split, (root / "proc/stat").read_text().splitlines()):
            if name.startswith("cpu") and name != "cpu":
                idle = sum(map(int, words[3:5]))
                ticks[int(name[3:])] = (sum(map(int, words[:8])) - idle, idle)
    return ticks


def _quotas(root: Path) -> list[int]:
    """In whole cores. Threads that spin past a quota are all stopped until its next period."""
    quotas = []
    with suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
        own = Path(next((line.removeprefix("0::/") for line in lines if line.startswith("0::/")), ""))
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = map(int, (root / "sys/fs/cgroup" / group / "cpu.max").read_text().split())
                quotas.append(quota // period)
    return quotas
