"""Our keys on a server that may hold other people's too."""

import os
import secrets

from farseal_loadgen.address import Address
from farseal_loadgen.errors import UnfitError
from farseal_loadgen.protocol import KEY_BYTES, Operation
from farseal_loadgen.stores.control import PASSWORD_VARIABLE, controlling
from farseal_loadgen.ycsb import LONGEST_SCAN, YcsbWorkload

_KEYS_REMOVED_AT_ONCE = 1000
# Redis goes on reading requests while their replies pile up in its memory, and evicts keys to hold them.
_OPEN_REPLIES_BYTES = 4 << 20
_ROUNDING = 1.25  # the most by which the servers' allocators round a size up
_RECORD_OVERHEAD_BYTES, _INDEX_ENTRY_BYTES = 128, 192


def server_bytes(workload: YcsbWorkload, records: float) -> int:
    """About the most that a server needs for that many records."""
    extra = _RECORD_OVERHEAD_BYTES + _INDEX_ENTRY_BYTES * (Operation.SCAN in workload.operations)
    return int(records * (_ROUNDING * (KEY_BYTES + workload.value_bytes) + extra))


def pipeline_depth(workload: YcsbWorkload, connections: int) -> int:
    """The most requests that may be open on a connection."""
    return max(1, _OPEN_REPLIES_BYTES // (connections * _longest_reply_bytes(workload)))


def _longest_reply_bytes(workload: YcsbWorkload) -> int:
    return (KEY_BYTES + workload.value_bytes) * (LONGEST_SCAN if Operation.SCAN in workload.operations else 1)


class Keys:
    """The prefix is random, so no other client has a key under it. Raises unless the server speaks `app`."""

    def __init__(
        self, app: str, address: Address, workload: YcsbWorkload, connections: int, is_known: bool
    ) -> None:
        self.prefix = b"farseal:%s:" % secrets.token_hex(8).encode()
        self.index_key = self.prefix + b"index" if Operation.SCAN in workload.operations else None
        self._app, self._address, self._workload = app, address, workload
        replies_bytes = max(_OPEN_REPLIES_BYTES, connections * _longest_reply_bytes(workload))
        # memcached sends a reply from the record itself.
        self._replies_bytes = int(_ROUNDING * replies_bytes) if app == "redis" else 0
        with controlling(app, address, os.environb.get(PASSWORD_VARIABLE.encode()), is_known) as control:
            self._earlier_evictions = control.usage().evictions
            self.password = control.password

    def check_room(self, more_records: float) -> None:
        """A cache that is full takes our records by evicting somebody's."""
        with controlling(self._app, self._address, self.password) as control:
            free_bytes, evictions = control.usage()
        server = f"the server at {self._address}"
        needed_bytes = server_bytes(self._workload, more_records) + self._replies_bytes
        if (evicted := evictions - self._earlier_evictions) > 0:
            raise UnfitError(
                f"{server} ran short of memory and evicted {evicted:,} keys: lower --size, or raise its limit"
            )
        if more_records and free_bytes is not None and free_bytes < needed_bytes:
            raise UnfitError(
                f"{server} has {max(free_bytes, 0) >> 20:,} MiB left under its limit, and {more_records:,.0f}"
                f" more records and their replies need about {-(-needed_bytes >> 20):,}:"
                " ask for less, or raise the limit"
            )

    def remove(self, records: int) -> None:
        digits = KEY_BYTES - len(self.prefix)
        with controlling(self._app, self._address, self.password) as control:
            for first in range(0, records, _KEYS_REMOVED_AT_ONCE):
                indices = range(first, min(first + _KEYS_REMOVED_AT_ONCE, records))
                control.remove([b"%s%0*d" % (self.prefix, digits, index) for index in indices])
            if self.index_key:
                control.remove([self.index_key])
