"""Redis and memcached as the subject of a sweep."""

import dataclasses
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from farseal import native
from farseal.measuring.hosts import ServerProgram, free_port, hosted, listen_ip
from farseal.measuring.server_facts import ServerFacts
from farseal.measuring.subject import Remote, Server, Setup
from farseal.units import format_size
from farseal_loadgen.accounting import Fields
from farseal_loadgen.generator import PointOptions
from farseal_loadgen.progress import stage
from farseal_loadgen.stores import session
from farseal_loadgen.ycsb import YcsbWorkload

_OTHER_CONNECTIONS = 64
# memcached takes memory only as it needs it. With this limit it never evicts.
_MEMCACHED_LIMIT_MIB = 16 << 20


@dataclasses.dataclass(frozen=True)
class Store:
    app: str
    workload: YcsbWorkload
    connections: int

    @contextmanager
    def started(self, setup: Setup, name: str, options: PointOptions) -> Iterator[Server]:
        with hosted(setup, self._program(setup.host), session.server_bytes(self.workload)) as ours:
            with stage(f"{name}: starting {self.app}"):
                ours.wait_until()
            server = session.StoreServer(self.app, ours.address, self.connections, watched=ours)
            with self._filled(server, name, options) as generator:
                with stage(f"{name}: warming up"):
                    generator.warm_up(setup.paging.local_bytes)
                yield Server(generator, self._conditions(ours.facts()), generator.check)

    @contextmanager
    def reached(self, server: Remote, name: str, options: PointOptions) -> Iterator[Server]:
        theirs = session.StoreServer(self.app, server.address, self.connections, server.threads or 1)
        with self._filled(theirs, name, options) as generator:
            yield Server(generator, self._conditions(ServerFacts()), generator.check)

    @contextmanager
    def _filled(
        self, server: session.StoreServer, name: str, options: PointOptions
    ) -> Iterator[session.StoreGenerator]:
        with session.connect(native.library(), server, self.workload, options) as generator:
            with stage(
                f"{name}: loading {format_size(self.workload.data_bytes >> 20 << 20)} of data"
            ) as show:
                generator.fill(show)
            yield generator

    def _program(self, host: str) -> ServerProgram:
        """The distribution's server, with its defaults, but nothing on disk and nothing evicted."""
        port, clients = free_port("tcp"), self.connections + _OTHER_CONNECTIONS
        if self.app == "redis":
            argv = ["redis-server", "--bind", listen_ip(host), "--port", str(port), "--protected-mode", "no"]
            # Redis would otherwise load a dump.rdb that happens to be in the current folder.
            argv += ["--save", "", "--dbfilename", f"none-{secrets.token_hex(8)}.rdb"]
            argv += ["--maxclients", str(clients)]
        else:
            argv = ["memcached", "-l", listen_ip(host), "-p", str(port), "-c", str(clients)]
            argv += ["-m", str(_MEMCACHED_LIMIT_MIB)]
            argv += ["-u", "root"] if host != "run" or os.geteuid() == 0 else []
        return ServerProgram(argv, "tcp", port)

    def _conditions(self, facts: ServerFacts) -> Fields:
        workload = self.workload
        return {
            "app": self.app,
            **dataclasses.asdict(facts),
            "data_bytes": workload.data_bytes,
            "seed": workload.seed,
        }
