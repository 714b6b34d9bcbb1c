"""Reads the figures of running `farseal run` jobs, from linux/run/status_socket.cc."""

import json
import re
import socket
from pathlib import Path
from typing import Any

_NAME = "farseal-run-1 "
_RATES = ("faults", "fetches", "writebacks")

Reading = dict[str, Any]


def running() -> list[int]:
    """Each is named by the process id of its command."""
    sockets = Path("/proc/net/unix").read_text(errors="replace")
    return sorted({int(pid) for pid in re.findall(rf"@{_NAME}(\d+)$", sockets, re.MULTILINE)})


def read(job: int) -> Reading | None:
    """None if it has ended, or is another user's."""
    with socket.socket(socket.AF_UNIX) as link:
        link.settimeout(2)
        try:
            link.connect(f"\0{_NAME}{job}")
            with link.makefile() as text:
                return dict(json.load(text))
        except (OSError, ValueError):
            return None


def _name_of(pid: int) -> str | None:
    try:
        return Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
    except OSError:
        return None


def _percentile_us(counts: dict[int, int], share: float) -> float | None:
    """The upper edge of its bucket, which is at most a quarter too high."""
    left = share * sum(counts.values())
    for bound_ns, count in sorted(counts.items()):
        left -= count
        if count and left <= 0:
            return bound_ns / 1000
    return None


def between(job: int, before: Reading, after: Reading) -> dict[str, Any]:
    seconds = (after["now_ns"] - before["now_ns"]) / 1e9
    old, new = before["counters"], after["counters"]
    waits = {
        int(bound): count - before["fetch_ns"].get(bound, 0) for bound, count in after["fetch_ns"].items()
    }
    return {
        "job": job,
        "program": _name_of(after["program"]),
        "processes": after["processes"],
        "cap_bytes": after["cap_bytes"],
        "local_bytes": new["local_bytes"],
        "remote_bytes": new["remote_bytes"],
        **{f"{name}_per_second": round((new[name] - old[name]) / seconds) for name in _RATES},
        "fetch_p50_us": _percentile_us(waits, 0.5),
        "fetch_p99_us": _percentile_us(waits, 0.99),
    }
