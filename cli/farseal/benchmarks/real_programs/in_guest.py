"""Runs in the Linux guest, outside any cap. It answers each line of JSON from guest.py with another."""

import dataclasses
import itertools
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from farseal.benchmarks.guest_reader import PAGE_BYTES
from farseal.benchmarks.real_programs import running
from farseal.benchmarks.real_programs.workloads import WORKLOADS
from farseal.errors import FarsealError

_CGROUPS = Path("/sys/fs/cgroup")
_numbers = itertools.count()


def _table(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, path.read_text().splitlines())}


def _shell(script: str) -> dict[str, Any]:
    done = subprocess.run(["sh", "-ec", script], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    if done.returncode != 0:
        raise FarsealError("a command that sets it up failed")
    return {"output": done.stdout.decode(errors="replace")}


def _run(name: str, compiled: str, shrink: int, prefix: list[str]) -> dict[str, Any]:
    return dataclasses.asdict(running.once(WORKLOADS[name].run, Path(compiled), prefix, shrink))


def _swapped(name: str, compiled: str, shrink: int, cap_bytes: int, page_cluster: int) -> dict[str, Any]:
    Path("/proc/sys/vm/page-cluster").write_text(str(page_cluster))
    (group := _CGROUPS / f"run-{next(_numbers)}").mkdir()
    (group / "memory.max").write_text(str(cap_bytes))
    (group / "memory.oom.group").write_text("1")
    before = _table(Path("/proc/vmstat"))
    try:
        outcome = _run(
            name, compiled, shrink, ["sh", "-c", f'echo $$ >{group}/cgroup.procs && exec "$@"', "sh"]
        )
    except FarsealError:
        if _table(group / "memory.events")["oom_kill"]:
            return {"out_of_memory": True}
        raise
    after, own = _table(Path("/proc/vmstat")), _table(group / "memory.stat")
    counts = {
        "faults": own["pgmajfault"],
        "pages_in": after["pswpin"] - before["pswpin"],
        "pages_out": after["pswpout"] - before["pswpout"],
        "file_pages": own["workingset_refault_file"] + own["file"] // PAGE_BYTES,
    }
    return outcome | {"counts": counts}


_REQUESTS: dict[str, Callable[..., dict[str, Any]]] = {"shell": _shell, "run": _run, "swapped": _swapped}


def main() -> None:
    print("{}", flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        try:
            answer = _REQUESTS[request.pop("do")](**request)
        except FarsealError as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)
