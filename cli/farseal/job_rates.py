"""What `farseal top` shows of a job: the difference between two of its readings."""

from typing import Any

from farseal import processes
from farseal.jobs import Job, Reading

_RATES = ("faults", "fetches", "writebacks")
_AGENT = "farseal-agent"


def program_name(job: Job, reading: Reading) -> str | None:
    """If the program has ended, as a daemon's first process does, one that it has left names the job."""
    if reading["name"] or not reading["program"]:
        return str(reading["name"] or reading["kind"])
    left = {}
    for each in processes.traced_by(job.server, reading["program"]):
        if each.inner_pid == reading["program"]:
            return each.name
        if each.name != _AGENT:
            left[each.pid] = each
    return next((each.name for each in left.values() if each.parent not in left), None)


def _percentile_us(counts: dict[int, int], share: float) -> float | None:
    """The upper edge of its bucket, which is at most a quarter too high."""
    left = share * sum(counts.values())
    for bound_ns, count in sorted(counts.items()):
        left -= count
        if count and left <= 0:
            return bound_ns / 1000
    return None


def between(job: Job, before: Reading, after: Reading) -> dict[str, Any]:
    seconds = max(after["now_ns"] - before["now_ns"], 1) / 1e9
    old, new = before["counters"], after["counters"]
    waits = {
        int(bound): count - before["fetch_ns"].get(bound, 0) for bound, count in after["fetch_ns"].items()
    }
    return {
        "job": job.id,
        "kind": after["kind"],
        "program": program_name(job, after),
        "processes": after["processes"],
        "cap_bytes": new["cap_bytes"],
        "local_bytes": new["local_bytes"],
        "outside_bytes": new["outside_bytes"] or (0 if after["kind"] == "run" else None),
        "remote_bytes": new["remote_bytes"],
        **{f"{name}_per_second": round((new[name] - old[name]) / seconds) for name in _RATES},
        "fetch_p50_us": _percentile_us(waits, 0.5),
        "fetch_p99_us": _percentile_us(waits, 0.99),
    }
