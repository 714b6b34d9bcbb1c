"""The applications that come with Farseal, and echo servers, as the subject of a sweep."""

import dataclasses
import functools
from collections.abc import Iterator
from contextlib import contextmanager

from farseal import native
from farseal.measuring import smt_load
from farseal.measuring.faiss_options import DEFAULT_FAISS, FaissOptions
from farseal.measuring.load_options import ECHO
from farseal.measuring.server_facts import ServerFacts, node_facts
from farseal.measuring.subject import Remote, Server, Setup, load_errors_reported
from farseal.node import ComputeNode
from farseal.paging import Paging
from farseal.units import format_size
from farseal_loadgen import remote
from farseal_loadgen.accounting import Fields
from farseal_loadgen.address import Address
from farseal_loadgen.generator import LoadGenerator, PointOptions
from farseal_loadgen.progress import stage
from farseal_loadgen.workloads import WORKLOADS, EchoWorkload, KeyedWorkload, Workload
from farseal_loadgen.zipf import ZipfWorkload

_MEMNODE_HEADROOM_BYTES = 256 << 20

# FAISS's expected answers come from the faiss-reference program, which farseal_loadgen cannot locate itself.
WORKLOADS["faiss"] = DEFAULT_FAISS.workload


def application_node(
    app: str,
    host: str,
    size_bytes: int,
    seed: int,
    paging: Paging,
    faiss: FaissOptions = DEFAULT_FAISS,
    accelerator: str | None = None,
) -> ComputeNode:
    """A node that runs one of the applications, on a memory node that fits its data."""
    argv = [str(native.app_path(app, host)), "--size", str(size_bytes), "--seed", str(seed)]
    if paging.memnode_bytes is None:
        paging = paging.replaced(memnode_bytes=2 * size_bytes + _MEMNODE_HEADROOM_BYTES)
    if app == "faiss":
        return faiss.node(host, size_bytes, seed, paging, accelerator)
    return ComputeNode(host, argv, paging, pin=True, accelerator=accelerator)


@contextmanager
def remote_generator(url: str, app: str, size_bytes: int, seed: int) -> Iterator[LoadGenerator]:
    """A generator for the server at a udp:// address, which must hold that application's data."""
    with load_errors_reported():
        address = Address.parse(url)
        workload = EchoWorkload() if app == ECHO else WORKLOADS[app](size_bytes, seed)
        with remote.connect(native.library(), address, app, workload, seed) as generator:
            yield generator


@dataclasses.dataclass(frozen=True)
class Application:
    app: str
    size_bytes: int
    seed: int
    faiss: FaissOptions = DEFAULT_FAISS
    zipf_theta: float | None = None  # None means uniform keys

    @contextmanager
    def started(self, setup: Setup, name: str, options: PointOptions) -> Iterator[Server]:
        workload, paging = self._workload, setup.paging
        with application_node(
            self.app, setup.host, self.size_bytes, self.seed, paging, self.faiss, setup.accelerator
        ) as node:
            with stage(f"{name}: loading {format_size(self.size_bytes)} of data") as show:
                node.wait_until_serving(lambda: show(node.held_bytes() / workload.data_bytes))
            generator = LoadGenerator(native.library(), node, workload, self.seed, options)
            with stage(f"{name}: warming up"):
                generator.warm_up(paging.local_bytes)
            yield Server(generator, self._conditions(node_facts(setup.host, node, paging)), node.check_alive)

    @contextmanager
    def reached(self, server: Remote, name: str, options: PointOptions) -> Iterator[Server]:
        load = (server.address, self.app, self._workload, self.seed, options)
        with (
            smt_load.connect(server.smt, *load)
            if server.smt
            else remote.connect(native.library(), *load, server.pcap, server.configure_nic, server.threads)
        ) as generator:
            yield Server(generator, self._conditions(ServerFacts()), generator.check_still_there)

    @functools.cached_property
    def _workload(self) -> Workload:
        if self.app == ECHO:
            return EchoWorkload()
        if self.app == "faiss":
            with stage("finding the right answers in an all-local run"):
                return self.faiss.workload(self.size_bytes, self.seed)
        workload = WORKLOADS[self.app](self.size_bytes, self.seed)
        if self.zipf_theta and isinstance(workload, KeyedWorkload):
            return ZipfWorkload(workload, self.zipf_theta)
        return workload

    def _conditions(self, facts: ServerFacts) -> Fields:
        return {
            "app": self.app,
            **dataclasses.asdict(facts),
            "data_bytes": self._workload.data_bytes or None,
            "keys": f"zipf:{self.zipf_theta:g}" if self.zipf_theta else "uniform",
            "seed": self.seed,
        }
