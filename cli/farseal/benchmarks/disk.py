"""Compares `farseal disk` with nbdkit's unprotected forwarding to a memory export, both over loopback."""

import contextlib
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

from farseal import child, native
from farseal.benchmarks import disk_guest, programs
from farseal.benchmarks.programs import Cases
from farseal.benchmarks.real_programs.memory_servers import memory_node, nbdkit
from farseal.errors import FarsealError
from farseal.units import MIB

_BYTES = (16 if programs.QUICK else 256) * MIB
# nbdkit answers a lone request sooner with no worker threads. Each baseline is that of its better setting.
_THREADS = (1, 16)


def _baselines(stack: contextlib.ExitStack, folder: Path) -> Iterator[tuple[str, Path]]:
    def export(name: str, threads: int, *plugin: str) -> tuple[str, Path]:
        path = Path(tempfile.mkdtemp(dir=folder), "s")
        listener = socket.create_server(str(path), family=socket.AF_UNIX)
        stack.enter_context(nbdkit(listener, f"--threads={threads}", *plugin))
        return name, path

    memory = ("memory", str(_BYTES), "allocator=malloc")
    for remote_threads in _THREADS:
        yield export("local", remote_threads, *memory)
        for threads in _THREADS:
            remote = socket.create_server(("127.0.0.1", 0))
            port = remote.getsockname()[1]
            stack.enter_context(nbdkit(remote, f"--threads={remote_threads}", *memory))
            yield export("forwarded", threads, "nbd", "hostname=127.0.0.1", f"port={port}")


@contextlib.contextmanager
def _disk(path: Path, ports: list[int]) -> Iterator[Path]:
    nodes = [f"--memnode=tcp://127.0.0.1:{port}" for port in ports]
    options = [f"--size={_BYTES}", f"--socket={path}", f"--replicas={len(ports)}"]
    with child.start([*native.command(), "disk", *options, *nodes], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            if not server.stdout.readline():
                raise FarsealError("`farseal disk` did not start")
            yield path
        finally:
            server.kill()


def _on_host() -> Cases:
    native.built("libexec/bench-disk")  # before anything starts
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ports = [stack.enter_context(memory_node(native.command())) for _ in range(2)]
        servers = [
            ("sealed", stack.enter_context(_disk(folder / "one", ports[:1]))),
            ("replicated", stack.enter_context(_disk(folder / "two", ports))),
            *_baselines(stack, folder),
        ]
        words = [f"{name}#{number}={path}" for number, (name, path) in enumerate(servers)]
        measured: Cases = programs.run("disk", str(_BYTES), *words)["cases"]
    slowest_first = sorted(measured.items(), key=lambda case: float(case[1]["value"]))
    return dict(sorted({name.partition("#")[0]: case for name, case in slowest_first}.items()))


def run() -> Cases:
    try:
        disk_guest.check_machine()
    except FarsealError as error:
        click.echo(f"farseal: leaving out the guest: {error}", err=True)
        return _on_host()
    return _on_host() | disk_guest.run()
