"""Puts a compute node's packet queue on the network."""

import ctypes
import socket
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from farseal import native
from farseal.node import ComputeNode
from farseal.smt import Endpoint
from farseal_loadgen.address import socket_drops

# In the order of the counters in fabric/packets/bridge.h and in extensions/smt/bridge.h.
_UDP_COUNTERS = ("udp_received", "udp_oversized", "udp_queue_full", "udp_replies", "udp_replies_dropped")
_SMT_COUNTERS = ("smt_requests", "smt_responses", "smt_unanswered")


@contextmanager
def _attached(node: ComputeNode, kind: str, end: object, names: Sequence[str]) -> Iterator[None]:
    """When the block ends, the bridge's counters are added to the node's statistics."""
    bridge = native.call(f"farseal_{kind}_create", ctypes.c_void_p, end)
    if not bridge:
        raise native.last_error()
    try:
        with node.attach(bridge):
            yield
    finally:
        counters = (ctypes.c_uint64 * len(names))()
        native.call(f"farseal_{kind}_destroy", None, ctypes.c_void_p(bridge), counters)
        node.extra_stats.update(zip(names, counters, strict=True))


@contextmanager
def bridged(node: ComputeNode, bound: socket.socket) -> Iterator[None]:
    try:
        with _attached(node, "bridge", bound.fileno(), _UDP_COUNTERS):
            yield
    finally:
        node.extra_stats["udp_socket_full"] = socket_drops(bound)


def bridged_to_smt(node: ComputeNode, server: Endpoint) -> AbstractContextManager[None]:
    return _attached(node, "smt_bridge", server.handle, _SMT_COUNTERS)
