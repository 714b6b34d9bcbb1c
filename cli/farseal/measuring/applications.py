"""The applications that come with Farseal, and echo servers, as the subject of a sweep."""

import dataclasses
import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext

from farseal import native
from farseal.measuring import smt_load
from farseal.measuring.faiss_options import DEFAULT_FAISS, FaissOptions
from farseal.measuring.load_options import ECHO
from farseal.measuring.record_options import DEFAULT_RECORDS, RecordOptions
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
from farseal_loadgen.rocksdb_mix import RocksDbMix
from farseal_loadgen.workloads import WORKLOADS, EchoWorkload, KeyedWorkload, RocksDbWorkload, Workload
from farseal_loadgen.zipf import ZipfWorkload

_MEMNODE_HEADROOM_BYTES = 256 << 20
# For inserts, and for the tables that wait for compaction or are part of one. Only what is used takes memory.
_WRITES_HEADROOM_BYTES = 4 << 30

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
    records: RecordOptions = DEFAULT_RECORDS,
) -> ComputeNode:
    """A node that runs one of the applications, on a memory node that fits its data."""
    argv = [
        str(native.app_path(app, host)),
        "--size",
        str(size_bytes),
        "--seed",
        str(seed),
        *records.server_flags(),
    ]
    if paging.memnode_bytes is None:
        headroom_bytes = size_bytes + _WRITES_HEADROOM_BYTES if records.mix else _MEMNODE_HEADROOM_BYTES
        paging = paging.replaced(memnode_bytes=2 * size_bytes + headroom_bytes)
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
    zipf_theta: float | None = None  # 0 means uniform keys, and None the workload's own choice
    records: RecordOptions = DEFAULT_RECORDS

    @contextmanager
    def started(self, setup: Setup, name: str, options: PointOptions) -> Iterator[Server]:
        paging = setup.paging
        with (
            self._workload_for_one_server() as workload,
            application_node(
                self.app,
                setup.host,
                self.size_bytes,
                self.seed,
                paging,
                self.faiss,
                setup.accelerator,
                self.records,
            ) as node,
        ):
            with stage(f"{name}: loading {format_size(self.size_bytes)} of data") as show:
                node.wait_until_serving(lambda: show(node.held_bytes() / workload.data_bytes))
            generator = LoadGenerator(native.library(), node, workload, self.seed, options)
            with stage(f"{name}: warming up"):
                generator.warm_up(paging.local_bytes)
            yield Server(
                generator, self._conditions(workload, node_facts(setup.host, node, paging)), node.check_alive
            )

    @contextmanager
    def reached(self, server: Remote, name: str, options: PointOptions) -> Iterator[Server]:
        with self._workload_for_one_server() as workload:
            load = (server.address, self.app, workload, self.seed, options)
            with (
                smt_load.connect(server.smt, *load)
                if server.smt
                else remote.connect(
                    native.library(), *load, server.pcap, server.configure_nic, server.threads
                )
            ) as generator:
                yield Server(
                    generator, self._conditions(workload, ServerFacts()), generator.check_still_there
                )

    def _workload_for_one_server(self) -> AbstractContextManager[Workload]:
        """A mix's keeps the history of that server's records."""
        if not (mix := self.records.mix):
            return nullcontext(self._read_only_workload)
        value_bytes = self.records.value_bytes_or_default
        return closing(
            RocksDbMix(native.library(), mix, self.size_bytes, value_bytes, self.seed, self.zipf_theta)
        )

    @functools.cached_property
    def _read_only_workload(self) -> Workload:
        if self.app == ECHO:
            return EchoWorkload()
        if self.app == "faiss":
            with stage("finding the right answers in an all-local run"):
                return self.faiss.workload(self.size_bytes, self.seed)
        workload = (
            RocksDbWorkload(self.size_bytes, self.seed, value_bytes=self.records.value_bytes)
            if self.records.value_bytes
            else WORKLOADS[self.app](self.size_bytes, self.seed)
        )
        if self.zipf_theta and isinstance(workload, KeyedWorkload):
            return ZipfWorkload(workload, self.zipf_theta)
        return workload

    def _conditions(self, workload: Workload, facts: ServerFacts) -> Fields:
        """A point has its workload's own `conditions` too, which replace these."""
        return {
            "app": self.app,
            **dataclasses.asdict(facts),
            "data_bytes": workload.data_bytes or None,
            "mix": None,
            "value_bytes": self.records.value_bytes_or_default if self.app == "rocksdb" else None,
            "keys": f"zipf:{self.zipf_theta:g}" if self.zipf_theta else "uniform",
            "seed": self.seed,
        }
