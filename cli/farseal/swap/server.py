"""The process that serves the swap device. It outlives the command that starts it."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path
from typing import Any

import click

from farseal import disk, jobs
from farseal.errors import FarsealError
from farseal.paging import Paging
from farseal.swap import state
from farseal.swap.state import State

_STOP_SECONDS = 30


def _start_time(pid: int) -> int | None:
    """None if the process has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return None if fields[0] in b"ZX" else int(fields[19])


def is_running(swap: State) -> bool:
    return bool(swap.server and swap.server_start and _start_time(swap.server) == swap.server_start)


def counters(swap: State) -> dict[str, Any] | None:
    """Only root can read them."""
    reading = jobs.read(swap.server) if swap.server else None
    return dict(reading["counters"]) if reading else None


def _root_cgroups() -> list[Path]:
    mounts = (line.split() for line in Path("/proc/self/mounts").read_text(errors="replace").splitlines())
    return [Path(place) for _, place, kind, *_ in mounts if kind in ("cgroup", "cgroup2")]


def leave_cgroups() -> None:
    """Moves this process to the root cgroup, where its children start.

    There, no limit or freezer applies, and systemd does not kill them along with a unit or a login."""
    for root in _root_cgroups():
        with contextlib.suppress(OSError):
            (root / "cgroup.procs").write_text("0")
    for line in Path("/proc/self/cgroup").read_text(errors="replace").splitlines():
        if (group := line.split(":", 2)[2]) != "/":
            raise FarsealError(
                f"the server cannot leave the cgroup {group}, whose limits could stop it: "
                "mount /sys/fs/cgroup for writing"
            )


def _with_absolute_paths(paging: Paging) -> Paging:
    paths = {field: value for field, value in vars(paging).items() if isinstance(value, Path)}
    return paging.replaced(**{field: path.absolute() for field, path in paths.items()})


def start(swap: State, paging: Paging) -> None:
    """Returns once the server is ready, which is when it moves its messages to the kernel's log."""
    nbdkit, *words = disk.server_command(
        _with_absolute_paths(paging),
        swap.size_bytes,
        state.SOCKET,
        swap=state.DEVICE_LINK,
        give_up=state.GIVE_UP_LINK,
    )
    argv = [nbdkit, f"--unix={state.SOCKET}", *words]
    nothing = subprocess.DEVNULL
    server = subprocess.Popen(
        argv, stdin=nothing, stdout=nothing, stderr=subprocess.PIPE, cwd="/", start_new_session=True
    )
    swap.server, swap.server_start = server.pid, _start_time(server.pid)
    swap.save()
    assert server.stderr
    with server.stderr:
        said = server.stderr.read().decode(errors="replace")
    with contextlib.suppress(OSError):
        if os.readlink(f"/proc/{server.pid}/fd/2") == "/dev/kmsg":
            click.echo(said, err=True, nl=False)
            return
    status = server.wait()
    raise FarsealError(said.strip().removeprefix("farseal: ") or f"the server ended with status {status}")


def stop(swap: State) -> None:
    """The kernel must have no pages there."""
    # Only a server that has been connected can hold memory on the nodes, and has it to give back.
    for number in (signal.SIGTERM if swap.client else signal.SIGKILL, signal.SIGKILL):
        if not (swap.server and is_running(swap)):
            return
        with contextlib.suppress(ProcessLookupError):
            os.kill(swap.server, number)
        deadline = time.monotonic() + _STOP_SECONDS
        while is_running(swap) and time.monotonic() < deadline:
            time.sleep(0.02)
