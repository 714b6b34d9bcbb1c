"""The software RNIC and its way to the memory nodes, which run as threads of this process."""

import contextlib
import ctypes
import json
import os
from collections.abc import Sequence
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

from farseal import native, signals
from farseal.errors import FarsealError
from farseal.paging import Paging, c_words

MAX_MESSAGE_BYTES = 2032


def _call(name: str, result: Any, *arguments: Any) -> Any:
    return native.call(f"farseal_backend_{name}", result, *arguments)


class Backend:
    """Wraps cli/native/backend_calls.cc."""

    def __init__(self, paging: Paging, guest_ram_bytes: int | None) -> None:
        words = c_words(paging.words())
        # A silent node keeps it waiting for the whole timeout.
        with contextlib.nullcontext() if paging.fabric == "shm" else signals.ending_at_once():
            self._address = _call("create", c_void_p, words, c_uint64(guest_ram_bytes or 0))
        if not self._address:
            raise native.last_error()
        self.block_file = self._checked("block_file")
        self.dma_file = self._checked("dma_file")
        self.doorbell = self._checked("doorbell")

    @property
    def _handle(self) -> c_void_p:
        if not self._address:
            raise FarsealError("the compute node has been shut down")
        return c_void_p(self._address)

    def _checked(self, name: str, *arguments: Any) -> int:
        result: int = _call(name, c_int, self._handle, *arguments)
        if result < 0:
            raise native.last_error()
        return result

    def close(self) -> None:
        _call("destroy", None, self._handle)
        self._address = None

    def pin(self, cpus: Sequence[int]) -> None:
        """`cpus` has a core for each of the RNIC's threads."""
        for thread, cpu in enumerate(cpus):
            self._checked("pin", thread, cpu)

    def expect_guest(self, emulated: bool, streams: tuple[int, int, int]) -> int:
        """Starts to serve a guest's standard streams. Returns the socket for its ivshmem device."""
        return self._checked("expect_guest", c_bool(emulated), *streams)

    def share(self, shares: Sequence[tuple[str, str, bool]], cache_bytes: int) -> None:
        """Serves folders to the guest that is expected. Each has a place there, and may be read-only."""
        words = c_words([word for folder, place, _ in shares for word in (folder, place)])
        read_only = sum(is_read_only << index for index, (*_, is_read_only) in enumerate(shares))
        self._checked("share", words, c_uint64(read_only), c_uint64(cache_bytes))

    def open_status_socket(self, kind: str, program: str) -> None:
        self._checked("open_status_socket", kind.encode(), os.fsencode(program))

    def guest_exit_status(self) -> int | None:
        status: int = _call("guest_exit_status", c_int, self._handle)
        return status if status >= 0 else None

    def missing_paths(self) -> list[str]:
        size = c_size_t()
        paths = _call("missing_paths", c_void_p, self._handle, ctypes.byref(size))
        return os.fsdecode(ctypes.string_at(paths, size.value)).split("\0")[:-1]

    def last_errors(self) -> str:
        return os.fsdecode(_call("last_errors", c_char_p, self._handle))

    def take_unfinished_line(self) -> bool:
        """Whether a guest's program has left one in its standard error, which the caller is to end."""
        return bool(self._address and _call("take_unfinished_line", c_bool, self._handle))

    def signal_guest(self, number: int) -> None:
        _call("signal_guest", None, self._handle, c_int(number))

    def stats(self) -> dict[str, Any]:
        return dict(json.loads(_call("stats", c_char_p, self._handle)))

    def is_serving(self) -> bool:
        return bool(_call("is_serving", c_bool, self._handle))

    def request_finish(self) -> None:
        _call("request_finish", None, self._handle)

    def attach(self, client: int | None) -> None:
        _call("attach", None, self._handle, c_void_p(client))

    def send(self, request: bytes) -> bool:
        return bool(_call("send", c_bool, self._handle, request, c_size_t(len(request))))

    def receive(self) -> bytes | None:
        reply = ctypes.create_string_buffer(MAX_MESSAGE_BYTES)
        size = _call("receive", c_int, self._handle, reply)
        return reply.raw[:size] if size >= 0 else None
