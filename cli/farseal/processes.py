"""What /proc says of other processes."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Process(NamedTuple):
    pid: int
    name: str
    parent: int
    tracer: int
    inner_pid: int  # as it sees itself, which differs in a container
    has_ended: bool  # and waits for its parent to notice


def process(pid: int) -> Process | None:
    """The process with that id, or with a thread of that id."""
    try:
        lines = Path(f"/proc/{pid}/status").read_bytes().decode(errors="replace").split("\n")
    except OSError:
        return None
    fields = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
    if int(fields["Tgid"]) != pid:
        return process(int(fields["Tgid"]))
    inner_pid = int(fields.get("NStgid", str(pid)).split()[-1])
    has_ended = fields["State"][0] in "ZX" and int(fields["Threads"]) <= 1
    return Process(pid, fields["Name"], int(fields["PPid"]), int(fields["TracerPid"]), inner_pid, has_ended)


def lineage(pid: int) -> Iterator[Process]:
    """The process, then its parent, and so on."""
    while found := process(pid):
        yield found
        pid = found.parent


def all_ids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def traced_by(tracer: int, likeliest: int) -> Iterator[Process]:
    """Those that live. The process `likeliest` is tried before all the others are listed."""

    def candidates() -> Iterator[int]:
        yield likeliest
        yield from (pid for pid in all_ids() if pid != likeliest)

    return (
        each for each in map(process, candidates()) if each and each.tracer == tracer and not each.has_ended
    )
