"""Redis and memcached as the subject of a sweep."""

import dataclasses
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
from farseal_loadgen.stores.keys import server_bytes
from farseal_loadgen.ycsb import YcsbWorkload

_OTHER_CONNECTIONS = 64
# memcached takes memory only as it needs it. With this limit it never evicts.
_MEMCACHED_LIMIT_MIB = 16 << 20


def server_command(app: str, ip: str, port: int, connections: int) -> list[str]:
    """The distribution's server with its defaults, but with nothing on disk and nothing evicted."""
    clients = str(connections + _OTHER_CONNECTIONS)
    if app == "memcached":
        # It heeds -u only if it is root, and then will not start without.
        limits = ["-c", clients, "-m", str(_MEMCACHED_LIMIT_MIB)]
        return ["memcached", "-l", ip, "-p", str(port), "-u", "root", *limits]
    # Redis would load a dump.rdb that happens to be in the current folder.
    no_disk = ["--save", "", "--dbfilename", f"none-{secrets.token_hex(8)}.rdb"]
    network = ["--bind", ip, "--port", str(port), "--protected-mode", "no", "--maxclients", clients]
    return ["redis-server", *network, *no_disk]


@dataclasses.dataclass(frozen=True)
class Store:
    app: str
    workload: YcsbWorkload
    connections: int

    @contextmanager
    def started(self, setup: Setup, name: str, options: PointOptions) -> Iterator[Server]:
        port = free_port("tcp")
        argv = server_command(self.app, listen_ip(setup.host), port, self.connections)
        with hosted(
            setup,
            ServerProgram(argv, "tcp", port, connections=self.connections),
            server_bytes(self.workload, self.workload.items),
        ) as ours:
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

    def _conditions(self, facts: ServerFacts) -> Fields:
        workload = self.workload
        return {
            "app": self.app,
            **dataclasses.asdict(facts),
            "data_bytes": workload.data_bytes,
            "seed": workload.seed,
        }
