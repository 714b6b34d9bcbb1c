"""The array server with no trap in the way, which is bench/explicit/array.cc."""

from farseal import native
from farseal.node import ComputeNode
from farseal.paging import Paging


def explicit_node(host: str, data_bytes: int, seed: int, paging: Paging) -> ComputeNode:
    argv = [str(native.built("libexec/array-explicit")), "--size", str(data_bytes), "--seed", str(seed)]
    return ComputeNode(host, argv, paging, pin=True)
