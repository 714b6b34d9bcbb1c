"""The native RecordHistory, which judges reads that race with writes."""

import ctypes
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_uint64, c_void_p
from dataclasses import dataclass

from farseal_loadgen.errors import LoadError
from farseal_loadgen.signatures import declare

_WRITERS = 2**20 - 1
_SIGNATURES = {"create": (c_void_p, c_void_p), "records": (c_uint64, c_void_p), "destroy": (None, c_void_p)}


@dataclass(frozen=True)
class History:
    library: ctypes.CDLL
    address: int

    def records(self) -> int:
        """With those whose insert has only begun."""
        return int(self.library.farseal_history_records(self.address))


@contextmanager
def new_history(library: ctypes.CDLL, present: int, updatable: int) -> Iterator[History]:
    """For one server, which holds `present` records now. The first `updatable` may be overwritten."""
    declare(library, "history", _SIGNATURES)
    # Not from the seed: an earlier run with the same seed may have written to this server.
    writer = 1 + secrets.randbelow(_WRITERS)
    if not (address := library.farseal_history_create((c_uint64 * 3)(present, updatable, writer))):
        raise LoadError(f"there is too little memory to follow the writes to {updatable:,} records")
    try:
        yield History(library, address)
    finally:
        library.farseal_history_destroy(address)
