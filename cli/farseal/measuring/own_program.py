"""A user's own server with its workload file, as the subject of a sweep."""

import dataclasses
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager

from farseal import native
from farseal.errors import FarsealError
from farseal.image import Image
from farseal.measuring.hosts import HostedServer, ServerProgram, hosted
from farseal.measuring.server_facts import ServerFacts, node_facts
from farseal.measuring.subject import Remote, Server, Setup
from farseal.node import ComputeNode, NotServingError
from farseal_loadgen.accounting import Fields
from farseal_loadgen.address import Address
from farseal_loadgen.errors import UnfitError
from farseal_loadgen.generator import PointOptions
from farseal_loadgen.own import ways
from farseal_loadgen.own.file import QUEUE
from farseal_loadgen.own.generator import OwnGenerator
from farseal_loadgen.own.workload import OwnWorkload
from farseal_loadgen.progress import stage


@dataclasses.dataclass(frozen=True)
class OwnProgram:
    workload: OwnWorkload
    seed: int
    connections: int  # over TCP
    argv: Sequence[str] = ()  # empty for a server that is already up
    files: Sequence[str] = ()
    env: Sequence[str] = ()

    @property
    def size_bytes(self) -> int | None:
        return self.workload.data_bytes or None

    @contextmanager
    def started(self, setup: Setup, name: str, options: PointOptions) -> Iterator[Server]:
        start = self._on_queue if self.workload.file.transport == QUEUE else self._on_socket
        with start(setup, name) as (way, facts):
            generator = self._filled(way, name, options)
            with stage(f"{name}: warming up"):
                generator.warm_up(setup.paging.local_bytes)
            yield Server(generator, self._conditions(facts()), way.target.check_alive)

    @contextmanager
    def reached(self, server: Remote, name: str, options: PointOptions) -> Iterator[Server]:
        with self._way_to(server.address, None) as way:
            yield Server(
                self._filled(way, name, options), self._conditions(ServerFacts()), way.target.check_alive
            )

    @property
    def _name(self) -> str:
        return os.path.basename(self.argv[0]) if self.argv else "server"

    @contextmanager
    def _on_queue(self, setup: Setup, name: str) -> Iterator[tuple[ways.Way, Callable[[], ServerFacts]]]:
        paging, file = setup.with_room_for(self.size_bytes).paging, self.workload.file
        is_guest = setup.host == "unikernel"
        program = Image.of_program(self.argv, self.env, self.files) if is_guest else self.argv
        if isinstance(program, Image) and any("libfarseal.so" in str(each) for each in program.sources):
            raise UnfitError(
                f"{self._name} is built for Linux: give --host linux, or link it with -lfarseal-guest"
            )
        with ComputeNode(
            setup.host, program, paging, pin=True, accelerator=setup.accelerator, env=self.env
        ) as node:
            try:
                with stage(f"{name}: starting {self._name}"):
                    node.wait_until_serving(patience_seconds=file.start_seconds)
            except NotServingError as error:
                raise UnfitError(f"{error}; if it needs longer, set START_SECONDS in {file.path}") from error
            except FarsealError as error:
                raise UnfitError(f"{error} before it called farseal_serve()") from error
            with ways.on_queue(native.library(), _WatchedNode(node), self._name) as way:
                yield way, lambda: node_facts(setup.host, node, paging)

    @contextmanager
    def _on_socket(self, setup: Setup, name: str) -> Iterator[tuple[ways.Way, Callable[[], ServerFacts]]]:
        file = self.workload.file
        assert file.port
        program = ServerProgram(self.argv, file.transport, file.port, self.files, self.env, self.connections)
        with hosted(setup, program, self.size_bytes) as server:
            start = time.monotonic()
            try:
                with stage(f"{name}: starting {self._name}"):
                    server.wait_until(patience_seconds=file.start_seconds)
            except FarsealError as error:
                is_late = time.monotonic() - start > file.start_seconds
                limit = f"the START_SECONDS of {file.path} ran out: " if is_late else ""
                raise UnfitError(f"{limit}{error}") from error
            with self._way_to(server.address, _Watched(server)) as way:
                yield dataclasses.replace(way, server=program.name), server.facts

    def _way_to(self, address: Address, watched: "_Watched | None") -> AbstractContextManager[ways.Way]:
        if address.scheme == "udp":
            return ways.over_udp(native.library(), address, watched)
        return ways.over_tcp(native.library(), address, watched, self.workload.file, self.connections)

    def _filled(self, way: ways.Way, name: str, options: PointOptions) -> OwnGenerator:
        generator = OwnGenerator(native.library(), way, self.workload, self.seed, options)
        if self.workload.file.has_load:
            with stage(f"{name}: loading the data") as show:
                generator.fill(lambda sent: show(sent / self.size_bytes) if self.size_bytes else None)
        generator.probe()
        return generator

    def _conditions(self, facts: ServerFacts) -> Fields:
        return {
            "app": self._name,
            "workload": self.workload.file.path.name,
            **dataclasses.asdict(facts),
            "data_bytes": self.size_bytes,
            "keys": None,
            "seed": self.seed,
        }


class _Watched:
    """A server whose end leaves nothing to plot, since the workload may have been the cause."""

    def __init__(self, server: HostedServer | ComputeNode) -> None:
        self._server = server

    def check_alive(self) -> None:
        try:
            self._server.check_alive()
        except FarsealError as error:
            raise UnfitError(str(error)) from error

    def counters(self) -> Mapping[str, int]:
        return self._server.counters()


class _WatchedNode(_Watched):
    def __init__(self, node: ComputeNode) -> None:
        super().__init__(node)
        self._node = node

    def attach(self, client: int) -> AbstractContextManager[None]:
        return self._node.attach(client)
