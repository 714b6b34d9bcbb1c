"""A run against one key-value server: our records go in, are measured, and come out again."""

import ctypes
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import c_bool, c_char_p, c_uint64, c_void_p
from dataclasses import dataclass

import numpy as np

from farseal_loadgen.address import Address
from farseal_loadgen.errors import LoadError, UnfitError
from farseal_loadgen.generator import SILENCE_NS, PointOptions
from farseal_loadgen.history import History, new_history
from farseal_loadgen.loop import Limits, Outcome
from farseal_loadgen.point import warn
from farseal_loadgen.protocol import KEY_BYTES, Operation, make_requests
from farseal_loadgen.signatures import declare
from farseal_loadgen.stores.control import PASSWORD_VARIABLE, Usage, controlling
from farseal_loadgen.tcp import TcpGenerator, TcpServer, TcpTarget, Watched
from farseal_loadgen.workloads import Batch
from farseal_loadgen.ycsb import YcsbWorkload

_LOADING_STEP_BYTES = 4 << 20
_KEYS_REMOVED_AT_ONCE = 1000
# What a server needs for a record: allocators round up by as much as a quarter.
_ROUNDING, _RECORD_OVERHEAD_BYTES, _INDEX_ENTRY_BYTES = 1.25, 128, 192
_SIGNATURES = {
    "redis": (c_void_p, c_void_p),
    "memcached": (c_void_p, c_void_p),
    "wrong_replies": (c_uint64, c_void_p),
    "first_wrong": (c_char_p, c_void_p),
    "has_given_up": (c_bool, c_void_p),
    "destroy": (None, c_void_p),
}


class _Settings(ctypes.Structure):
    """loadgen/native/store.h has the same layout."""

    _fields_ = (
        ("history", c_void_p),
        *((name, c_char_p) for name in ("key_prefix", "index_key", "password")),
        *((name, c_uint64) for name in ("seed", "value_bytes")),
    )


@dataclass(frozen=True)
class StoreServer:
    app: str
    address: Address
    connections: int
    threads: int = 1
    watched: Watched | None = None  # if it is our own, which is ended with whatever it holds


def server_bytes(workload: YcsbWorkload) -> int:
    """About the most that a server needs for the records that are loaded."""
    extra = _RECORD_OVERHEAD_BYTES + _INDEX_ENTRY_BYTES * (Operation.SCAN in workload.operations)
    return int(_ROUNDING * workload.data_bytes) + workload.items * extra


class StoreGenerator(TcpGenerator):
    def __init__(
        self,
        library: ctypes.CDLL,
        target: TcpTarget,
        workload: YcsbWorkload,
        options: PointOptions,
        check_room: Callable[[], None],
    ) -> None:
        super().__init__(library, target, workload, workload.seed, options)
        self._library = library
        self._records = workload
        self._check_room = check_room

    @property
    def first_wrong(self) -> str | None:
        text: bytes | None = self._library.farseal_store_first_wrong(self._tcp.server.protocol)
        return text.decode() if text else None

    def fill(self, show: Callable[[float], None]) -> None:
        """Inserts the records, a little at a time, so that a server that runs short is soon left alone."""
        items, done = self._records.items, 0
        step = _LOADING_STEP_BYTES // (KEY_BYTES + self._records.value_bytes)
        limits = Limits(SILENCE_NS, SILENCE_NS, self._window, may_drop=False)
        while done < items:
            # The first goes alone: a server that refuses it then holds nothing of ours.
            zeros = np.zeros(min(step, items - done) if done else 1, np.uint64)
            inserts = Batch(make_requests(Operation.INSERT, zeros), zeros, zeros)
            self._run(iter([(inserts, zeros)]), len(zeros), limits, lambda _: None, 0)
            done += len(zeros) - self._latest[Outcome.UNSENT]
            self.check()
            show(done / items)

    def check(self) -> None:
        """Waits for the replies that are still due, which are judged like any other."""
        self.clear_backlog()
        self.wrong_replies = self._library.farseal_store_wrong_replies(self._tcp.server.protocol)
        self._check_room()


class _Keys:
    """Ours on one server. The prefix is random, so no other client has a key under it."""

    def __init__(self, server: StoreServer, workload: YcsbWorkload) -> None:
        self.prefix = b"farseal:%s:" % secrets.token_hex(8).encode()
        self.index_key = self.prefix + b"index" if Operation.SCAN in workload.operations else None
        self._server = server
        offered = os.environb.get(PASSWORD_VARIABLE.encode())
        with controlling(server.app, server.address, offered, is_known=bool(server.watched)) as control:
            self._before = control.usage()
            self.password = control.password
        self._refuse_if_short(self._before, server_bytes(workload))

    def _refuse_if_short(self, usage: Usage, needed_bytes: int) -> None:
        if usage.free_bytes is not None and usage.free_bytes < needed_bytes:
            free_mib, needed_mib = max(usage.free_bytes, 0) >> 20, -(-needed_bytes >> 20)
            raise UnfitError(
                f"the server at {self._server.address} has {free_mib:,} MiB left under its limit, and the"
                f" records need about {needed_mib:,}: lower --size, or raise the limit"
            )

    def check_room(self) -> None:
        if self._server.watched:
            return
        with controlling(self._server.app, self._server.address, self.password) as control:
            evicted = control.usage().evictions - self._before.evictions
        if evicted > 0:
            raise UnfitError(
                f"the server at {self._server.address} ran short of memory and evicted {evicted:,} keys:"
                " lower --size, or raise its limit"
            )

    def remove(self, target: TcpTarget, history: History, curve: str | None) -> None:
        try:
            is_quiet = target.hang_up()  # or a write that is still on its way would bring its key back
            records, digits = history.records(), KEY_BYTES - len(self.prefix)
            with controlling(self._server.app, self._server.address, self.password) as control:
                for first in range(0, records, _KEYS_REMOVED_AT_ONCE):
                    indices = range(first, min(first + _KEYS_REMOVED_AT_ONCE, records))
                    control.remove([b"%s%0*d" % (self.prefix, digits, index) for index in indices])
                if self.index_key:
                    control.remove([self.index_key])
            if not is_quiet:
                raise LoadError("it still had requests of ours")
        except LoadError as error:
            warn(curve, f"keys that start with {self.prefix.decode()} may be left: {error}")


@contextmanager
def connect(
    library: ctypes.CDLL, server: StoreServer, workload: YcsbWorkload, options: PointOptions
) -> Iterator[StoreGenerator]:
    """Raises unless the server speaks the protocol and has room. Call fill() on the generator first."""
    declare(library, "store", _SIGNATURES)
    keys = _Keys(server, workload)
    overwrites = not {Operation.SET, Operation.RMW}.isdisjoint(workload.operations)
    with ExitStack() as stack:
        history = stack.enter_context(new_history(library, 0, workload.items if overwrites else 0))
        settings = _Settings(
            history.address, keys.prefix, keys.index_key, keys.password, workload.seed, workload.value_bytes
        )
        store = getattr(library, f"farseal_store_{server.app}")(ctypes.byref(settings))
        stack.callback(library.farseal_store_destroy, store)

        def error(text: str) -> LoadError:
            return UnfitError(text) if library.farseal_store_has_given_up(store) else LoadError(text)

        target = TcpTarget(
            library,
            TcpServer(server.address, store, server.connections, server.threads, server.watched, error),
        )
        with server.address.connect() as first:
            stack.enter_context(target.connected(first))
        try:
            yield StoreGenerator(library, target, workload, options, keys.check_room)
        finally:
            took_nothing = history.records() <= 1 and library.farseal_store_has_given_up(store)
            if not (server.watched or took_nothing):
                keys.remove(target, history, options.curve)
