"""A node's status, for Prometheus."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client.core import Metric

from farseal.errors import FarsealError
from farseal.metrics import server
from farseal.metrics.listener import listen

_PREFIX = "farseal_memnode_"
_GAUGE, _COUNTER = server.GAUGE, server.COUNTER
_Kind = server.Kind

# The status's field, then the metric's kind, name and help.
_OF_NODE: dict[str, tuple[_Kind, str, str]] = {
    "size_bytes": (_GAUGE, "size_bytes", "Size of the pool."),
    "free_bytes": (_GAUGE, "free_bytes", "Zeroed memory that no tenant holds."),
    "draining": (_GAUGE, "draining", "1 once the node has been told to drain."),
    "sessions": (_GAUGE, "sessions", "Programs that have memory here."),
    "resumed": (_COUNTER, "sessions_resumed", "Control connections that were made again."),
    "abandoned": (
        _COUNTER,
        "sessions_abandoned",
        "Sessions reclaimed from tenants that died or were cut off.",
    ),
    "revoked": (_COUNTER, "sessions_revoked", "Sessions ended because their tenant was revoked."),
    "reloads": (_COUNTER, "reloads", "Times that the tenants were reloaded."),
    "reload_failures": (_COUNTER, "reload_failures", "Reloads that were refused, and changed nothing."),
    "last_reload_failed": (_GAUGE, "last_reload_failed", "1 if the latest reload was refused."),
    "drain_waiting_sessions": (_GAUGE, "drain_waiting_sessions", "Sessions that are holding up a drain."),
    "refused": (_COUNTER, "refusals", "Connections turned away: a wrong credential, ticket or version."),
    "bad_messages": (_COUNTER, "bad_messages", "Connections closed for breaking the protocol."),
    "empty_queues": (_COUNTER, "empty_queues", "Allocation chains that found the free queue empty."),
    "control_cpu_ns": (_COUNTER, "control_cpu_seconds", "CPU time of the control threads."),
}
_OF_TENANT: dict[str, tuple[_Kind, str, str]] = {
    "quota_bytes": (_GAUGE, "tenant_quota_bytes", "The most that the tenant may hold."),
    "held_bytes": (_GAUGE, "tenant_held_bytes", "The tenant's chunks and grants."),
    "sessions": (_GAUGE, "tenant_sessions", "The tenant's programs."),
    "refused_allocations": (_COUNTER, "tenant_refused_allocations", "Requests for memory that got none."),
    "read_bytes": (_COUNTER, "tenant_read_bytes", "Read over TCP. The node does not see RDMA transfers."),
    "written_bytes": (_COUNTER, "tenant_written_bytes", "Written over TCP."),
}


def _families(status: dict[str, Any]) -> Iterator[Metric]:
    for field, (kind, name, meaning) in _OF_NODE.items():
        yield kind(_PREFIX + name, meaning, value=server.in_base_unit(status, field))
    for field, (kind, name, meaning) in _OF_TENANT.items():
        family = kind(_PREFIX + name, meaning, labels=["tenant"])
        for tenant, fields in status["tenants"].items():
            family.add_metric([tenant], fields[field])
        yield family


@contextlib.contextmanager
def serve_metrics(host: str, port: int, status: Callable[[], dict[str, Any]]) -> Iterator[str]:
    """Gives the URL."""
    lock = threading.Lock()  # a scrape in progress must end before the node does
    is_open = True

    def collect() -> Iterator[Metric]:
        with lock:
            if not is_open:
                raise FarsealError("the node is stopping")
            return _families(status())

    listener, url = listen(host, port)
    server.serve(listener, collect)
    try:
        yield url
    finally:
        with lock:
            is_open = False
