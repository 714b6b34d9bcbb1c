"""A job's status as metrics. COUNTERS is tested against the native counters and docs/commands.md."""

from collections.abc import Iterator

from prometheus_client.core import HistogramMetricFamily, Metric

from farseal.jobs import Reading
from farseal.metrics.server import COUNTER, GAUGE, Kind, in_base_unit

COUNTERS: dict[str, tuple[Kind, str]] = {
    "faults": (COUNTER, "Faults on far pages."),
    "write_faults": (COUNTER, "Faults that were first writes to a write-protected page."),
    "stalled_ns": (COUNTER, "Time spent waiting in faults, summed over threads."),
    "fetches": (COUNTER, "Pages read from memory nodes."),
    "prefetches": (COUNTER, "Fetches made ahead of need."),
    "prefetches_used": (COUNTER, "Prefetched pages that showed a sign of use."),
    "prefetches_wasted": (COUNTER, "Prefetched pages that were evicted with no sign of use."),
    "zero_fills": (COUNTER, "Pages made on first touch, or ahead of it."),
    "writebacks": (COUNTER, "Pages written to memory nodes."),
    "writebacks_spared": (COUNTER, "Writable pages that were unchanged, and so not written back."),
    "evictions": (COUNTER, "Pages that left local memory."),
    "reclaim_batches": (COUNTER, "Batches in which pages left local memory."),
    "reclaim_stalls": (COUNTER, "Faults that had to wait for a free frame."),
    "integrity_failures": (COUNTER, "Pages that failed their check when they were fetched."),
    "io_errors": (COUNTER, "Requests that a disk or swap has failed."),
    "offloaded_pages": (COUNTER, "Fetches and write-backs whose cryptography the RNIC did."),
    "cap_bytes": (GAUGE, "The cap on resident far memory."),
    "local_bytes": (GAUGE, "Resident far memory, with pages in flight."),
    "peak_local_bytes": (GAUGE, "The most far memory that has been resident."),
    "remote_bytes": (GAUGE, "The slots in use on memory nodes."),
    "remote_room_bytes": (GAUGE, "The room that network nodes have left for this job."),
    "touched_bytes": (GAUGE, "Far memory in use, local or remote."),
    "metadata_bytes": (GAUGE, "The pager's tables."),
    "buffer_bytes": (GAUGE, "Keys, and buffers for pages in flight."),
    "requests": (COUNTER, "Requests given to handlers."),
    "shed": (COUNTER, "Requests dropped under overload."),
    "yields": (COUNTER, "Faults that let another thread run."),
    "yields_skipped": (COUNTER, "Faults that had no need to yield."),
    "yield_fallbacks": (COUNTER, "Faults that could not yield, and busy-waited."),
    "preemptions": (COUNTER, "Threads made to give way."),
    "memory_nodes": (GAUGE, "Memory nodes on the network that are in reach."),
    "nodes_lost": (COUNTER, "The times that a memory node went out of reach."),
    "absent_nodes": (GAUGE, "Memory nodes that are named or listed, and are out of reach."),
    "slow_nodes": (GAUGE, "Memory nodes that are passed over for being slow."),
    "reconnects": (COUNTER, "Connections to memory nodes that were made again."),
    "rebuilt_bytes": (COUNTER, "Written to replace copies, or to catch them up."),
    "unprotected_bytes": (GAUGE, "Far memory that is short of sound copies."),
    "scrubbed_bytes": (COUNTER, "What the scrub has read."),
    "scrub_passes": (COUNTER, "The times that the scrub has been through all far memory."),
    "repaired_pages": (COUNTER, "Bad copies of pages that were rewritten from good ones."),
    "ruined_pages": (COUNTER, "Pages that were found to have no good copy."),
    "nic_sealed_pages": (COUNTER, "Transfers whose cryptography a real NIC did."),
    "tree_fetches": (COUNTER, "Nodes of the version trees that were read."),
    "tree_writebacks": (COUNTER, "Nodes of the version trees that were written."),
    "tree_overflows": (COUNTER, "Counters in the version trees that ran out."),
    "tree_root_bytes": (GAUGE, "The roots of the version trees."),
    "tree_cache_bytes": (GAUGE, "The cache of the version trees."),
    "outside_bytes": (GAUGE, "Resident memory that the cap does not cover."),
    "peak_outside_bytes": (GAUGE, "The most resident memory that has been outside the cap."),
    "outside_shared_bytes": (GAUGE, "Shared memory, which is outside the cap."),
    "outside_locked_bytes": (GAUGE, "Locked memory, which is outside the cap."),
    "outside_stack_bytes": (GAUGE, "Stacks that are outside the cap."),
    "outside_table_bytes": (GAUGE, "Tables, which are outside the cap."),
    "outside_hugetlb_bytes": (GAUGE, "Pages of hugetlbfs, which are outside the cap."),
    "outside_other_bytes": (GAUGE, "Other private memory that is outside the cap."),
}

# From 1 µs to 69 s. Each is also a bound of dilos/latency_histogram.h, so no count is estimated.
_BOUNDS_NS = [1 << power for power in range(10, 37)]


def name_of(counter: str) -> str:
    """Prometheus's client adds _total to those that only grow."""
    return "farseal_" + (counter.removesuffix("_ns") + "_seconds" if counter.endswith("_ns") else counter)


def _fetch_latency(reading: Reading) -> Metric:
    counts = {int(bound): count for bound, count in reading["fetch_ns"].items()}
    buckets = [
        (repr(bound / 1e9), sum(count for end, count in counts.items() if end <= bound))
        for bound in _BOUNDS_NS
    ]
    return HistogramMetricFamily(
        "farseal_fetch_latency_seconds",
        "How long each fault that fetched its page took, or each read of a disk.",
        buckets=[*buckets, ("+Inf", sum(counts.values()))],
        sum_value=in_base_unit(reading, "fetch_sum_ns"),
    )


def families(reading: Reading) -> Iterator[Metric]:
    counters = reading["counters"]
    info = GAUGE("farseal_job_info", "The kind of job, and its crypto engine.", labels=["kind", "crypto"])
    info.add_metric([reading["kind"], counters["crypto"]], 1)
    yield info
    yield GAUGE("farseal_processes", "The job's processes.", value=reading["processes"])
    if reading["size_bytes"]:
        yield GAUGE("farseal_size_bytes", "Size of the disk or swap.", value=reading["size_bytes"])
    for counter, (kind, meaning) in COUNTERS.items():
        yield kind(name_of(counter), meaning, value=in_base_unit(counters, counter))
    yield _fetch_latency(reading)
