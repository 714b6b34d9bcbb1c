"""For the examples: an authority, a memory node, and a process for each compute node, all on loopback."""

import contextlib
import multiprocessing
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from farseal import authority, child, native
from farseal.errors import FarsealError
from farseal.handoff import Monitor, Region

ANYWHERE = "tcp://127.0.0.1:0"
LEADER = "leader"
PATIENCE_S = 120


@dataclass
class Node:
    name: str
    monitor: Monitor
    urls: dict[str, str]
    move_pages: bool

    def send(self, region: Region, name: str, copy: bool = False) -> None:
        region.send(name, self.urls[name], copy=copy, move_pages=self.move_pages)

    def receive(self) -> Region:
        return self.monitor.receive(PATIENCE_S)


@dataclass(frozen=True)
class _Site:
    folder: Path
    authority: str
    memnode: str
    move_pages: bool

    def join(self, name: str) -> Node:
        file = self.folder / f"{name}.pem"
        monitor = Monitor(
            self.authority, file, ANYWHERE, local="1M", memnodes=self.memnode, timeout=f"{PATIENCE_S}s"
        )
        return Node(name, monitor, {name: monitor.url}, self.move_pages)


def _work(site: _Site, name: str, job: Callable[[Node], None], leader: Connection) -> None:
    node = site.join(name)
    leader.send(node.urls)
    node.urls = leader.recv()
    job(node)
    # A sender may still need to ask whether its last region was accepted.
    with contextlib.suppress(EOFError):
        leader.recv()


@contextlib.contextmanager
def _memory_node() -> Iterator[str]:
    command = [*native.command(), "memnode", "--listen", ANYWHERE, "--size", "2G"]
    with child.start(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            assert process.stdout is not None
            if not (line := process.stdout.readline().decode()):
                raise FarsealError(f"the memory node ended with status {process.wait()}")
            yield line.split()[2]
        finally:
            process.kill()


@contextlib.contextmanager
def running(jobs: Mapping[str, Callable[[Node], None]], move_pages: bool) -> Iterator[Node]:
    """Runs each job on a node of that name, and gives this process's own node, the leader."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        authority.create(folder)
        for name in (LEADER, *jobs):
            authority.enrol(folder, name, folder / f"{name}.pem")
        site = _Site(
            folder,
            stack.enter_context(authority.serving(folder)),
            stack.enter_context(_memory_node()),
            move_pages,
        )

        context, pipes = multiprocessing.get_context("spawn"), []
        for name, job in jobs.items():
            ours, theirs = context.Pipe()
            process = context.Process(target=_work, args=(site, name, job, theirs))
            process.start()
            theirs.close()
            stack.callback(process.kill)
            pipes.append(ours)
        leader = site.join(LEADER)
        for pipe in pipes:
            leader.urls.update(pipe.recv())
        for pipe in pipes:
            pipe.send(leader.urls)
        yield leader
