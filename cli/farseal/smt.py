"""Encrypted, message-based RPCs. include/farseal_smt.h has the rules.

with Endpoint("certs/client.pem") as client:
    session = client.connect("smt://127.0.0.1:7000")
    print(client.ask(session, b"hello"))
"""

import ctypes
import math
import os
import time
from collections import deque
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farseal import native
from farseal.errors import FarsealError

KINDS = ("ready", "request", "response", "failure", "ticket")
_SLICE_SECONDS = 0.2  # so that Python's signal handlers run, whichever thread the signal went to


class _Options(ctypes.Structure):
    """farseal_smt_options"""

    _fields_ = (
        ("struct_size", c_size_t),
        *((name, c_char_p) for name in ("identity", "address", "cipher", "crypto")),
        *((name, c_uint64) for name in ("serves", "timeout_ns", "deadline_ns", "pad_to", "ticket_life_s")),
    )


class _Event(ctypes.Structure):
    """farseal_smt_event"""

    _fields_ = (
        ("kind", c_int),
        ("session", c_uint64),
        ("id", c_uint64),
        ("data", c_void_p),
        ("bytes", c_size_t),
    )


@dataclass(frozen=True)
class Event:
    kind: str
    session: int
    id: int
    data: bytes


def make_certificates(folder: str | Path, *names: str) -> None:
    """Makes NAME.pem for each, and the folder and its root.pem if they are missing."""
    for name in names:
        if not native.call("farseal_smt_make_trial", c_bool, os.fsencode(folder), name.encode()):
            raise native.last_error()


def address_to_reach(url: str) -> str:
    """An address for a client of that server."""
    return f"{url.partition('://')[0]}://{'[::]' if '[' in url else '0.0.0.0'}:0"


def ticket_arguments(
    name: str, ticket: str | Path | None, forward_secret: bool
) -> tuple[bytes, bytes | None, c_uint]:
    return name.encode(), None if ticket is None else os.fsencode(ticket), c_uint(not forward_secret)


def _nanoseconds(name: str, seconds: float) -> int:
    """ctypes would wrap a number that does not fit."""
    if not 0 <= seconds * 1e9 < 1 << 63:
        raise FarsealError(f"the {name} cannot be {seconds} s")
    return int(seconds * 1e9)


def _message(buffer: bytes) -> tuple[bytes, c_size_t]:
    data = memoryview(buffer).tobytes()
    return data, c_size_t(len(data))


class Endpoint:
    """One socket. Times are in seconds."""

    def __init__(
        self,
        identity: str | Path,
        address: str = "smt://0.0.0.0:0",
        *,
        serves: bool = False,
        cipher: str = "aes-128-gcm",
        crypto: str = "cpu",
        timeout: float = 5,
        deadline: float | None = None,
        pad_to: int = 1,
        ticket_life: int = 3600,
    ) -> None:
        self.handle = c_void_p()
        words = (os.fsencode(identity), address.encode(), cipher.encode(), crypto.encode())
        times = (_nanoseconds("timeout", timeout), _nanoseconds("deadline", deadline or 0))
        numbers = (serves, *times, pad_to, ticket_life)
        options = _Options(ctypes.sizeof(_Options), *words, *numbers)
        self.handle = c_void_p(native.call("farseal_smt_open", c_void_p, ctypes.byref(options)))
        if not self.handle:
            raise native.last_error()
        self.url: str = self._call("url", c_char_p).decode()
        self._set_aside: deque[Event] = deque()
        self._awaited: set[tuple[int, int]] = set()  # the sessions and ids whose events have not come

    def _call(self, name: str, result: Any, *arguments: Any) -> Any:
        value = native.call(f"farseal_smt_{name}", result, self.handle, *arguments)
        if value in (None, -1) or (result is c_uint64 and value == 0):
            raise native.last_error()
        return value

    def _expect(self, session: int, number: int = 0) -> int:
        self._awaited.add((session, number))
        return number or session

    def close(self) -> None:
        if self.handle:
            native.call("farseal_smt_close", None, self.handle)
        self.handle = c_void_p()

    def __enter__(self) -> "Endpoint":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    def fileno(self) -> int:
        return int(self._call("descriptor", c_int))

    def connect(
        self, url: str, name: str = "server", ticket: str | Path | None = None, forward_secret: bool = True
    ) -> int:
        """Gives a session, which can be called at once. `ticket` is a file, or "dns:NAME"."""
        return self._expect(
            self._call("connect", c_uint64, url.encode(), *ticket_arguments(name, ticket, forward_secret))
        )

    def prepare(self, ticket: str | Path, name: str = "server", forward_secret: bool = True) -> None:
        """Does the public-key work of one later connect()."""
        self._call("prepare", c_int, *ticket_arguments(name, ticket, forward_secret))

    def disconnect(self, session: int) -> None:
        self._call("disconnect", c_int, c_uint64(session))
        self._awaited = {each for each in self._awaited if each[0] != session}

    def peer(self, session: int) -> str:
        return str(self._call("peer", c_char_p, c_uint64(session)).decode())

    def call(self, session: int, request: bytes) -> int:
        """Gives the id that its response or failure will have."""
        return self._expect(session, self._call("call", c_uint64, c_uint64(session), *_message(request)))

    def respond(self, request: Event, response: bytes) -> bool:
        rpc = (c_uint64(request.session), c_uint64(request.id))
        return bool(self._call("respond", c_int, *rpc, *_message(response)))

    def next(self, timeout: float = math.inf) -> Event | None:
        """Packets move only in here, and in the calls below."""
        return self._set_aside.popleft() if self._set_aside else self._receive(timeout)

    def _receive(self, timeout: float) -> Event | None:
        end, event = time.monotonic() + timeout, _Event()
        while True:
            seconds = min(max(end - time.monotonic(), 0), _SLICE_SECONDS)
            if self._call("next", c_int, c_uint64(int(seconds * 1e9)), ctypes.byref(event)):
                self._awaited.discard((event.session, event.id))
                return Event(
                    KINDS[event.kind], event.session, event.id, ctypes.string_at(event.data, event.bytes)
                )
            if time.monotonic() >= end:
                return None

    def wait(self, session: int, number: int = 0) -> bytes:
        """For that RPC's response or, by default, until the session is ready. next() has other events."""

        def is_wanted(event: Event) -> bool:
            return (event.session, event.id) == (session, number) and event.kind != "request"

        found = next(filter(is_wanted, self._set_aside), None)
        if not found and (session, number) not in self._awaited:
            raise FarsealError(
                "there is nothing to wait for: its event has been taken, or its session closed"
            )
        while not found:
            if event := self._receive(math.inf):
                self._set_aside.append(event)
                found = event if is_wanted(event) else None
        self._set_aside.remove(found)
        if found.kind == "failure":
            raise FarsealError(found.data.decode(errors="replace"))
        return found.data

    def ask(self, session: int, request: bytes) -> bytes:
        return self.wait(session, self.call(session, request))

    def fetch_ticket(self, url: str, name: str = "server") -> str:
        """The server's SMT-ticket, checked, as the text of a file or a TXT record."""
        return self.wait(
            self._expect(self._call("ask_for_ticket", c_uint64, url.encode(), name.encode()))
        ).decode()
