"""Where a run's programs are started: this machine, unless there is a testbed."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from farseal import machine, native
from farseal.errors import FarsealError
from farseal.figures import checks, vectors
from farseal.figures.measure_path import path_repeat
from farseal.figures.profiles import Settings
from farseal.figures.servers import Load, Server
from farseal.figures.store import Record
from farseal.measuring.faiss_options import FaissOptions
from farseal.units import format_size
from farseal_loadgen import remote
from farseal_loadgen.address import Address
from farseal_loadgen.generator import LoadGenerator


class MachineLostError(FarsealError):
    """No other panel can be measured either."""


class Site:
    """This machine."""

    def describe(self) -> Record:
        """Its fields of run.json."""
        return {"machine": machine.describe()}

    def accelerator(self) -> str:
        """What a guest would run on."""
        return str(checks.survey()["accelerator"])

    def engines(self, settings: Settings) -> set[str]:
        return checks.engines(checks.survey(), settings)

    def vector_bytes(self, faiss: FaissOptions) -> int | None:
        """What FAISS's whole base takes in its index. None if it cannot be read, which `check` reports."""
        return vectors.index_bytes(faiss)

    def check(self, panels: Sequence[str], settings: Settings) -> None:
        """Raises with everything that would stop those panels."""
        facts = checks.survey()
        servers = checks.servers_of(panels, settings, self.engines(settings))
        problems = checks.host_problems(facts, panels, settings, "this machine")

        def needed(server: Server) -> int:
            return server.near_bytes + (0 if settings.network_nodes else server.far_bytes)

        if servers and needed(largest := max(servers, key=needed)) > checks.usable_bytes(facts):
            problems.append(
                f"{largest.program} with {format_size(largest.data_bytes)} of data needs about"
                f" {format_size(needed(largest))}, and this machine has {format_size(machine.ram_bytes())};"
                " use a smaller --profile, or --testbed for other machines"
            )
        if settings.faiss.vectors:  # whatever the panels, since a new folder keeps its name and size
            problems += vectors.problems(settings.faiss, settings.profile.experiments["faiss"].data_bytes)
        checks.refuse(problems)
        checks.warn(facts, panels, settings, "this machine")

    def fit(self, servers: Collection[Server]) -> bool:
        """Data on other machines counts too, so that servers which are up together also fit there."""
        needed = sum(server.near_bytes + server.far_bytes for server in servers)
        return needed <= checks.USABLE_SHARE_OF_RAM * machine.ram_bytes()

    def path_repeat(self, name: str, settings: Settings) -> Record:
        return path_repeat(name, settings)

    @contextmanager
    def serve(self, server: Server, settings: Settings) -> Iterator[Load]:
        """Gives the server's load generator, once the server is loaded and warm."""
        workload = server.workload(settings)
        if server.url:
            address = Address.parse(server.url)
            with remote.connect(native.library(), address, server.app, workload, settings.seed) as load:
                yield load
            return
        with server.node(settings) as node:
            node.wait_until_serving()
            generator = LoadGenerator(native.library(), node, workload, settings.seed)
            generator.warm_up(server.local_bytes)
            yield generator
