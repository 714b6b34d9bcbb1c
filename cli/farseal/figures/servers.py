"""One server of a panel: what it needs, and how it is started and loaded."""

import dataclasses
from collections.abc import Collection
from typing import Protocol

from farseal.figures.explicit_server import explicit_node
from farseal.figures.profiles import CONTROL, CURVES, Settings
from farseal.measuring import applications
from farseal.measuring.faiss_options import FaissOptions
from farseal.node import ComputeNode
from farseal.paging import Paging, option_table
from farseal.units import MIB
from farseal_loadgen.accounting import Fields
from farseal_loadgen.workloads import WORKLOADS, Workload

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
    url: str | None = None  # if it is already up

    @property
    def app(self) -> str:
        """Whose requests it answers."""
        return "array" if self.program == "explicit" else self.program

    @property
    def near_bytes(self) -> int:
        """The RAM that it takes on the compute node."""
        if self.url:
            return 0
        return int(_OVERHEAD_SHARE * self.data_bytes) if self.curve == CONTROL else self.local_bytes

    @property
    def far_bytes(self) -> int:
        """The RAM that it takes on the memory node."""
        return 0 if self.url or self.curve == CONTROL else int(_OVERHEAD_SHARE * self.data_bytes)

    @property
    def ample_bytes(self) -> int:
        """More than it can ever ask for."""
        return 2 * self.data_bytes + 256 * MIB

    def workload(self, settings: Settings) -> Workload:
        make = self._faiss(settings).workload if self.app == "faiss" else WORKLOADS[self.app]
        return make(self.data_bytes, settings.seed)

    def node(self, settings: Settings) -> ComputeNode:
        if self.curve == CONTROL:
            paging = Paging(self.ample_bytes, "busy", "none", prefetch="none")
        else:
            fetch, engine, *prefetch = self.curve.split(".")
            local_bytes = max(self.local_bytes, option_table()["local"].least)
            paging = Paging(local_bytes, fetch, engine, prefetch="auto" if prefetch else "none")
        paging = paging.replaced(
            workers=settings.workers,
            link_delay_ns=settings.link_delay_ns,
            nic_model=settings.nic_model,
            memnode_bytes=self.ample_bytes,
            shed_after_ns=0,  # like the paper's servers, so that overload shows as queueing
            memnodes=settings.network_nodes,
            credential=settings.credential,
            nic_keys=settings.nic_keys,
        )
        where = (settings.host, self.data_bytes, settings.seed, paging)
        if self.program == "explicit":
            return explicit_node(*where, settings.accelerator)
        return applications.application_node(
            self.program, *where, self._faiss(settings), settings.accelerator
        )

    def _faiss(self, settings: Settings) -> FaissOptions:
        lists = None if self.url else settings.profile.experiments["faiss"].faiss_lists
        return dataclasses.replace(settings.faiss, lists=lists)


def servers_for(
    program: str, settings: Settings, engines: Collection[str], local_share: float | None = None
) -> dict[str, Server]:
    """By curve. Those that need another engine are left out."""
    experiment = settings.profile.experiments[program]
    size = experiment.data_bytes
    local = experiment.local_bytes if local_share is None else int(size * local_share)
    if settings.targets:
        urls = settings.targets.get(program, {})
        return {curve: Server(program, curve, size, local, url) for curve, url in urls.items()}
    if experiment.one_cpu_engine and "vaes" in engines:
        engines = {"vaes", "rnic"}
    if settings.host == "unikernel" and program != "explicit":
        engines = set(engines) - {"gcrypt"}  # the kernel's own pager has no libraries
    return {
        curve: Server(program, curve, size, local)
        for curve in CURVES[program]
        if curve == CONTROL or curve.split(".")[1] in engines
    }
