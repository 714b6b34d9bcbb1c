"""The servers of one panel, kept up together so that they can take turns."""

import dataclasses
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

from farseal import machine, native
from farseal.errors import FarsealError
from farseal.figures.profiles import CONTROL, CURVES, Settings
from farseal.machine import has_engine
from farseal.measuring import sweeping
from farseal.measuring.faiss_options import DEFAULT_FAISS, FaissOptions
from farseal.node import ComputeNode
from farseal.paging import Paging, option_table
from farseal.units import MIB, format_size
from farseal_loadgen.accounting import Fields
from farseal_loadgen.generator import LoadGenerator
from farseal_loadgen.workloads import WORKLOADS

# A worker spins for 50 ms after its last request, on the core that the next server needs.
HAND_OVER_SECONDS = 0.06

_USABLE_SHARE_OF_RAM = 0.85
_OVERHEAD_SHARE = 1.15  # sealing trailers, indexes and the pager's tables


class Load(Protocol):
    def peak(self, duration_ns: int) -> float: ...

    def measure(self, rate_rps: float, duration_ns: int) -> Fields: ...

    @property
    def wrong_replies(self) -> int: ...


@dataclasses.dataclass(frozen=True)
class Server:
    program: str  # an application, or `explicit`: the array with no trap
    curve: str
    data_bytes: int
    local_bytes: int
    url: str | None = None
    faiss: FaissOptions = DEFAULT_FAISS
    memnodes: tuple[str, ...] = ()
    credential: Path | None = None

    @property
    def ram_bytes(self) -> int:
        if self.url:
            return 0
        far_too = 0 if self.curve == CONTROL else self.local_bytes
        return int(_OVERHEAD_SHARE * self.data_bytes) + far_too


def servers_for(program: str, settings: Settings, local_share: float | None = None) -> dict[str, Server]:
    """By curve. Those that need an engine which this CPU lacks are left out."""
    experiment = settings.profile.experiments[program]
    size = experiment.data_bytes
    local = experiment.local_bytes if local_share is None else int(size * local_share)
    if settings.targets:
        urls = settings.targets.get(program, {})
        return {curve: Server(program, curve, size, local, url) for curve, url in urls.items()}
    faiss = FaissOptions(lists=experiment.faiss_lists)
    return {
        curve: Server(program, curve, size, local, None, faiss, settings.network_nodes, settings.credential)
        for curve in CURVES[program]
        if curve == CONTROL or has_engine(curve.split(".")[1])
    }


def require_room(server: Server) -> None:
    # Data on other machines still counts in ram_bytes, so that servers which are up together fit there too.
    is_far = server.memnodes and server.curve != CONTROL
    if (server.local_bytes if is_far else server.ram_bytes) > _usable_ram_bytes():
        raise FarsealError(
            f"{server.program} with {format_size(server.data_bytes)} of data needs about"
            f" {format_size(server.ram_bytes)} in all, and this machine has"
            f" {format_size(machine.ram_bytes())}; use a smaller --profile, --memnode, or --target"
            " for servers elsewhere"
        )


def _usable_ram_bytes() -> int:
    return int(_USABLE_SHARE_OF_RAM * machine.ram_bytes())


class Servers:
    """Starts each server when it is first needed."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._seed = settings.seed
        self._stack = ExitStack()
        self._up: dict[Server, Load] = {}
        self._last: Server | None = None

    def close(self) -> None:
        self._up.clear()
        self._stack.close()

    def groups(self, servers: Mapping[str, Server]) -> Iterator[dict[str, Server]]:
        """Brings up as many at a time as fit in memory, which is all of them except at the paper's sizes."""
        groups: list[dict[str, Server]] = [{}]
        for name, server in servers.items():
            if groups[-1] and not _fit([*groups[-1].values(), server]):
                groups.append({})
            groups[-1][name] = server
        for group in groups:
            if not _fit(list({*self._up, *group.values()})):
                self.close()
            for server in group.values():
                if server not in self._up:
                    self._up[server] = self._start(server)
                    self._last = server
            yield group
            if wrong := sum(load.wrong_replies for load in self._up.values()):
                raise FarsealError(f"{wrong:,} replies had the wrong content")

    def turn(self, server: Server) -> Load:
        """The server's load generator, once the last server has gone to sleep."""
        if server != self._last:
            time.sleep(HAND_OVER_SECONDS)
        self._last = server
        return self._up[server]

    def _start(self, server: Server) -> Load:
        app = "array" if server.program == "explicit" else server.program
        if server.url:
            remote = sweeping.remote_generator(server.url, app, server.data_bytes, self._seed)
            return self._stack.enter_context(remote)
        make_workload = server.faiss.workload if app == "faiss" else WORKLOADS[app]
        workload = make_workload(server.data_bytes, self._seed)
        node = self._stack.enter_context(self._node(server))
        node.wait_until_serving()
        generator = LoadGenerator(native.library(), node, workload, self._seed)
        generator.warm_up(server.local_bytes)
        return generator

    def _node(self, server: Server) -> ComputeNode:
        ample_bytes = 2 * server.data_bytes + 256 * MIB
        if server.curve == CONTROL:
            paging = Paging(ample_bytes, "busy", "none", prefetch="none")
        else:
            fetch, engine, *prefetch = server.curve.split(".")
            local_bytes = max(server.local_bytes, option_table()["local"].least)
            paging = Paging(local_bytes, fetch, engine, prefetch="auto" if prefetch else "none")
        # Like the paper's servers these never shed, so overload shows as queueing.
        paging = paging.replaced(
            link_delay_ns=self._settings.link_delay_ns,
            workers=self._settings.workers,
            memnode_bytes=ample_bytes,
            shed_after_ns=0,
            memnodes=server.memnodes,
            credential=server.credential,
        )
        if server.program != "explicit":
            return sweeping.application_node(
                server.program,
                self._settings.host,
                server.data_bytes,
                self._seed,
                paging,
                server.faiss,
                self._settings.accelerator,
            )
        program = str(native.built("libexec/array-explicit"))
        argv = [program, "--size", str(server.data_bytes), "--seed", str(self._seed)]
        return ComputeNode(self._settings.host, argv, paging, pin=True)


def _fit(servers: Sequence[Server]) -> bool:
    return sum(server.ram_bytes for server in servers) <= _usable_ram_bytes()
