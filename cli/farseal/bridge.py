"""Puts a compute node's packet queue on a UDP socket."""

import ctypes
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from farseal import native
from farseal.node import ComputeNode
from farseal_loadgen.address import socket_drops

# In the order of BridgeCounters, in fabric/udp/bridge.h.
_COUNTERS = ("udp_received", "udp_oversized", "udp_queue_full", "udp_replies", "udp_replies_dropped")


@contextmanager
def bridged(node: ComputeNode, bound: socket.socket) -> Iterator[None]:
    """On leaving, the bridge's counters join the node's statistics."""
    library = native.library()
    library.farseal_bridge_create.restype = ctypes.c_void_p
    bridge = library.farseal_bridge_create(bound.fileno())
    if not bridge:
        raise native.last_error()
    try:
        with node.attach(bridge):
            yield
    finally:
        counters = (ctypes.c_uint64 * len(_COUNTERS))()
        library.farseal_bridge_destroy(ctypes.c_void_p(bridge), counters)
        node.extra_stats.update(zip(_COUNTERS, counters, strict=True), udp_socket_full=socket_drops(bound))
