"""A YCSB workload for one rocksdb server, with the native translators that judge its replies."""

import ctypes
from contextlib import ExitStack
from ctypes import c_char_p, c_uint64, c_void_p

from farseal_loadgen.errors import LoadError
from farseal_loadgen.history import History, new_history
from farseal_loadgen.protocol import REQUEST
from farseal_loadgen.signatures import declare
from farseal_loadgen.ycsb import YcsbWorkload

_SIGNATURES = {
    "create": (c_void_p, c_void_p, c_uint64, c_uint64),
    "first_wrong": (c_char_p, c_void_p),
    "destroy": (None, c_void_p),
}


class RocksDbMix(YcsbWorkload):
    """Close it once its generator is done. If the server has had inserts, set `present` first."""

    def __init__(
        self,
        library: ctypes.CDLL,
        mix: str,
        size_bytes: int,
        value_bytes: int,
        seed: int,
        keys: float | None = None,
    ) -> None:
        super().__init__(mix, size_bytes, value_bytes, seed, keys)
        declare(library, "rocksdb_translator", _SIGNATURES)
        self.present = self.items
        self.longest_request_bytes = REQUEST.itemsize + (value_bytes if self.mix.writes else 0)
        self._library = library
        self._cleanup = ExitStack()
        self._history: History | None = None
        self._translators: dict[int, int] = {}

    def translator(self, lane: int) -> int:
        if self._history is None:
            self._history = self._cleanup.enter_context(
                new_history(self._library, self.present, self.updatable)
            )
        if lane not in self._translators:
            create = self._library.farseal_rocksdb_translator_create
            if not (address := create(self._history.address, self.seed, self.value_bytes)):
                raise LoadError("there is too little memory to check the server's replies")
            self._cleanup.callback(self._library.farseal_rocksdb_translator_destroy, address)
            self._translators[lane] = address
        return self._translators[lane]

    @property
    def first_wrong(self) -> str | None:
        """What was wrong with some lane's first wrong reply."""
        faults = map(self._library.farseal_rocksdb_translator_first_wrong, self._translators.values())
        return next((fault.decode() for fault in faults if fault), None)

    def close(self) -> None:
        self._translators.clear()
        self._history = None
        self._cleanup.close()
