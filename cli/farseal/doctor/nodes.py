"""Whether a memory node lets us in, and gives back what it is given."""

import ctypes
import os
import statistics
import time
from ctypes import c_size_t, c_uint64, c_void_p
from pathlib import Path

from farseal import far
from farseal.doctor.finding import Finding, fail, lacks, ok
from farseal.errors import FarsealError
from farseal.page import PAGE_BYTES
from farseal.paging import Paging
from farseal.units import MIB

_READS = 21

# The first whose words are in the library's message.
_FIXES = {
    "revoked": "ask the node's operator for a new credential",
    "integrity": "replace the node or its link",
    "no tenants file": "leave out --credential, or start the node with --tenants",
    "give --credential": "make one with `farseal tenant`, send the node SIGHUP, and give it as --credential",
    "authentication": "make the credential again with `farseal tenant`, and send the node SIGHUP",
    "credential": "put the credential right, or make it again with `farseal tenant`",
    "quota": "raise the tenant's quota in the node's tenants file, or end its other programs",
    "is full": "give the node a larger --size, or end some of its programs",
    "draining": "use another node, or start this one again once it has drained",
    "too many sessions": "end some of the node's programs, or use another node",
    "does not offer RDMA": "start the node with --listen rdma://HOST:PORT, or name it with tcp://",
    "RDMA device": "see what `farseal doctor rdma` says, or use tcp://",
    "ulimit": "see what `farseal doctor memlock` says",
    "resolve": "check the host's name, or give its address",
    "": "check the address and any firewall, and that `farseal memnode` of this release runs there",
}


def _round_trip_us(remote: c_void_p) -> float:
    library, block = far.library(), c_uint64()
    written, read = os.urandom(PAGE_BYTES), ctypes.create_string_buffer(PAGE_BYTES)
    size, start = c_size_t(PAGE_BYTES), c_uint64(0)
    if library.farseal_remote_allocate(remote, size, ctypes.byref(block)):
        raise far.failure()
    if library.farseal_remote_write(remote, block, start, written, size):
        raise far.failure()
    times = []
    for _ in range(_READS):
        began = time.perf_counter()
        if library.farseal_remote_read(remote, block, start, read, size):
            raise far.failure()
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e6


def _try(paging: Paging) -> float:
    library = far.library()
    library.farseal_remote_open.restype = c_void_p
    remote = c_void_p(library.farseal_remote_open(ctypes.byref(far.c_options(paging)), c_size_t(0)))
    if not remote:
        raise far.failure()
    try:
        return _round_trip_us(remote)
    finally:
        library.farseal_remote_close(remote)


def memory_node(url: str, credential: Path | None, timeout_ns: int) -> Finding:
    try:
        waited = _try(Paging(MIB, memnodes=(url,), credential=credential, timeout_ns=timeout_ns))
    except FarsealError as error:
        if "gives no chunks" in str(error):
            detail = (
                f"{url} lets us in, but gives no chunks, so it takes memory back only when a program ends"
            )
            return lacks("memnode", detail, "do what the node's log says")
        return fail("memnode", str(error), next(fix for words, fix in _FIXES.items() if words in str(error)))
    return ok("memnode", f"{url} lets us in, and gives a page back in {waited:.0f} µs")
