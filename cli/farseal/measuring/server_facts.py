"""The fields of a point that only the server's own launcher knows."""

import dataclasses
from collections.abc import Mapping

from farseal.errors import FarsealError
from farseal.node import ComputeNode
from farseal.paging import Paging, parse_nic_model


@dataclasses.dataclass(frozen=True)
class ServerFacts:
    host: str | None = None
    fetch: str | None = None
    crypto: str | None = None
    cipher: str | None = None
    prefetch: str | None = None
    eviction: str | None = None
    freshness: str | None = None
    tree_depth: int | None = None
    tree_cache_bytes: int | None = None  # None also for the default, which follows from the cap
    allocation: str | None = None
    shed_after_ms: float | None = None  # 0 means never
    workers: int | None = None
    accelerator: str | None = None
    fabric: str | None = None
    replicas: int | None = None
    rnic: str | None = None
    rnic_threads: int | None = None
    link_delay_us: float | None = None
    nic_model: str | None = None  # its label
    nic_offload_us: float | None = None
    nic_pcie_us: float | None = None
    nic_gbit_per_s: float | None = None
    local_bytes: int | None = None
    guest_ram_bytes: int | None = None


def node_facts(host: str, node: ComputeNode, paging: Paging) -> ServerFacts:
    """Call it once the node has paged."""
    return dataclasses.replace(
        pager_facts(host, paging, node.crypto, node.counters()),
        shed_after_ms=paging.shed_after_ns / 1e6 if node.is_serving() else None,
        workers=paging.workers,
        accelerator=node.accelerator,
        rnic_threads=node.rnic_threads,
        guest_ram_bytes=node.ram_bytes,
    )


def pager_facts(host: str, paging: Paging, crypto: str, counters: Mapping[str, int]) -> ServerFacts:
    """The facts that every host of Farseal's pager has. `crypto` is the engine in use."""
    if absent := counters["absent_nodes"]:
        raise FarsealError(
            f"a measurement needs all its memory nodes and its pool, and {absent} cannot be used"
        )
    nic = parse_nic_model(paging.nic_model)
    has_trees = paging.freshness == "tree"
    return ServerFacts(
        host=host,
        fetch=paging.fetch,
        crypto=crypto,
        cipher=paging.cipher,
        prefetch=paging.prefetch,
        eviction=paging.eviction,
        freshness=paging.freshness,
        tree_depth=paging.tree_depth if has_trees else None,
        tree_cache_bytes=paging.tree_cache_bytes if has_trees else None,
        allocation=paging.allocation if paging.memnodes or paging.pool else None,
        fabric=paging.fabric,
        replicas=paging.replicas,
        rnic="mlx5" if counters["nic_sealed_pages"] else "software",
        link_delay_us=paging.link_delay_ns / 1000,
        nic_model=nic.describe() if any(nic) else None,
        nic_offload_us=nic.offload_ns / 1000,
        nic_pcie_us=nic.pcie_ns / 1000,
        nic_gbit_per_s=nic.megabits_per_second / 1000,
        local_bytes=paging.local_bytes,
    )
