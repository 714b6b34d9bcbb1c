"""A run against one key-value server: our records go in, are measured, and come out again."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import c_bool, c_char_p, c_uint64, c_void_p
from dataclasses import dataclass, replace

import numpy as np

from farseal_loadgen.address import Address
from farseal_loadgen.errors import LoadError, UnfitError
from farseal_loadgen.generator import SILENCE_NS, PointOptions
from farseal_loadgen.history import History, new_history
from farseal_loadgen.loop import Limits, Outcome
from farseal_loadgen.point import Point, warn
from farseal_loadgen.protocol import KEY_BYTES, Operation, make_requests
from farseal_loadgen.runners import Watched
from farseal_loadgen.schedule import NS_PER_SECOND
from farseal_loadgen.signatures import declare
from farseal_loadgen.stores.keys import Keys, pipeline_depth
from farseal_loadgen.tcp import TcpGenerator, TcpServer, TcpTarget
from farseal_loadgen.trace import Trace
from farseal_loadgen.workloads import Batch
from farseal_loadgen.ycsb import YcsbWorkload

_LOADING_STEP_BYTES = 4 << 20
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
        *((name, c_uint64) for name in ("seed", "value_bytes", "depth")),
    )


@dataclass(frozen=True)
class StoreServer:
    app: str
    address: Address
    connections: int
    threads: int = 1
    watched: Watched | None = None  # if it is our own, which is ended with whatever it holds


class StoreGenerator(TcpGenerator):
    def __init__(
        self,
        library: ctypes.CDLL,
        target: TcpTarget,
        workload: YcsbWorkload,
        options: PointOptions,
        check_room: Callable[[float], None],
    ) -> None:
        super().__init__(library, target, workload, workload.seed, options)
        self._library = library
        self._records = workload
        self._check_room = check_room
        self._insert_share = workload.mix.shares.get(Operation.INSERT, 0)

    @property
    def first_wrong(self) -> str | None:
        text: bytes | None = self._library.farseal_store_first_wrong(self._tcp.server.protocol)
        return text.decode() if text else None

    def fill(self, show: Callable[[float], None]) -> None:
        """Inserts the records, a little at a time, so that a server that runs short is soon left alone."""
        items, done = self._records.items, 0
        step = _LOADING_STEP_BYTES // (KEY_BYTES + self._records.value_bytes)
        limits = Limits(SILENCE_NS, SILENCE_NS, self._window, may_drop=False)
        self._check_room(items)
        while done < items:
            # The first goes alone: a server that refuses it is sent no more.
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
        self._check_room(0)

    def take_turn(self, point: Point) -> None:
        self._expect(point.rate_rps * (point.warm_up_ns + point.turn_ns) / NS_PER_SECOND)
        super().take_turn(point)

    def _run_closed(self, count: int, window: int, duration_ns: int, record: Callable[[Trace], None]) -> None:
        self._expect(count)
        super()._run_closed(count, window, duration_ns, record)

    def _expect(self, requests: float) -> None:
        if self._insert_share:
            self._check_room(requests * self._insert_share)


def _remove(keys: Keys, target: TcpTarget, history: History, curve: str | None, was_refused: bool) -> None:
    """`was_refused` says that the server turned our first write down, as it may the removal."""
    why = "the removal was interrupted"
    try:
        is_quiet = target.hang_up()  # or a write that is still on its way would bring its key back
        keys.remove(history.records())
        why = "" if is_quiet else "the server still had requests of ours"
    except LoadError as error:
        why = "" if was_refused else str(error)
    finally:
        if why:
            warn(curve, f"keys that start with {keys.prefix.decode()} may be left: {why}")


@contextmanager
def connect(
    library: ctypes.CDLL, server: StoreServer, workload: YcsbWorkload, options: PointOptions
) -> Iterator[StoreGenerator]:
    """Raises unless the server speaks the protocol. Call fill() on the generator first."""
    declare(library, "store", _SIGNATURES)
    with server.address.connect() as first:
        server = replace(server, address=server.address.by_number(first))
    keys = Keys(server.app, server.address, workload, server.connections, is_known=bool(server.watched))
    with ExitStack() as stack:
        history = stack.enter_context(new_history(library, 0, workload.updatable))
        numbers = workload.seed, workload.value_bytes, pipeline_depth(workload, server.connections)
        settings = _Settings(history.address, keys.prefix, keys.index_key, keys.password, *numbers)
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
            yield StoreGenerator(
                library, target, workload, options, (lambda _: None) if server.watched else keys.check_room
            )
        finally:
            if history.records() and not server.watched:
                was_refused = history.records() == 1 and library.farseal_store_has_given_up(store)
                _remove(keys, target, history, options.curve, was_refused)
