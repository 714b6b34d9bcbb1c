"""The array server with no trap in the way, which is bench/explicit/array.cc."""

from farseal import native
from farseal.guests.program_rnics import ProgramRnicNode
from farseal.node import ComputeNode
from farseal.paging import Paging


def explicit_node(
    host: str, data_bytes: int, seed: int, paging: Paging, accelerator: str | None = None
) -> ComputeNode:
    argv = [str(native.built("libexec/array-explicit")), "--size", str(data_bytes), "--seed", str(seed)]
    if host == "unikernel":
        return ProgramRnicNode(argv, paging, data_bytes, accelerator=accelerator)
    return ComputeNode(host, argv, paging, pin=True)
