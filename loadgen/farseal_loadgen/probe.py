"""Checks that a server is there and holds the data that we expect, before any load is put on it."""

import time
from typing import NamedTuple, Protocol

import numpy as np

from farseal_loadgen.address import Address
from farseal_loadgen.errors import LoadError
from farseal_loadgen.parts import is_receipt, packets_of
from farseal_loadgen.protocol import (
    HEADER,
    REPLY_MAGIC,
    VERSION,
    WORD_BYTES,
    Operation,
    Status,
    digest,
    make_requests,
)
from farseal_loadgen.workloads import KeyedWorkload, Workload

_PATIENCE_SECONDS = 4
_RESEND_SECONDS = 0.25
_SAMPLES = 4
_MOST_ITEMS = 1 << 40


class Connected(Protocol):
    """What is needed of a socket."""

    def settimeout(self, seconds: float, /) -> None: ...
    def send(self, request: bytes, /) -> object: ...
    def recv(self, most_bytes: int, /) -> bytes: ...


class _Reply(NamedTuple):
    status: int | None  # None if it is not in our protocol
    body: bytes


class _Probe:
    def __init__(self, connected: Connected, address: Address) -> None:
        self._socket = connected
        self._address = address
        self._id = 0

    def ask(self, request: bytes) -> _Reply:
        self._id += 1
        magic, version, operation, status, _ = HEADER.unpack_from(request)
        request = HEADER.pack(magic, version, operation, status, self._id) + request[HEADER.size :]
        self._socket.settimeout(_RESEND_SECONDS)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        resend, heard_other = True, False
        while time.monotonic() < deadline:
            try:
                if resend:
                    for packet in packets_of(request, receipts=True):
                        self._socket.send(packet)
                datagram, resend = self._socket.recv(1 << 16), False
            except TimeoutError:
                resend = True
                continue
            except OSError as error:
                raise LoadError(f"no server at {self._address}: {error.strerror}") from error
            if is_receipt(datagram):
                continue
            magic, _, _, status, number = HEADER.unpack_from(datagram.ljust(HEADER.size, b"\0"))
            if number == self._id:
                return _Reply(status if magic == REPLY_MAGIC else None, datagram[HEADER.size :])
            heard_other = True
        if heard_other:
            raise LoadError(f"the server at {self._address} sends datagrams that are no answers to ours")
        raise LoadError(f"no server at {self._address}: nothing answered in {_PATIENCE_SECONDS} s")

    def holds(self, operation: Operation, index: int) -> bool:
        request = make_requests(operation, np.array([index], np.uint64))
        return self.ask(request.tobytes()).status != Status.BAD_INDEX

    def count_items(self, operation: Operation) -> int:
        held, beyond = -1, _MOST_ITEMS
        while beyond - held > 1:
            middle = (held + beyond) // 2
            held, beyond = (middle, beyond) if self.holds(operation, middle) else (held, middle)
        return beyond


def check_server(connected: Connected, address: Address, app: str, workload: Workload) -> None:
    probe = _Probe(connected, address)
    batch = workload.draw(_SAMPLES, np.random.default_rng(0))
    replies = [probe.ask(request.tobytes()) for request in batch.requests]
    statuses = {reply.status for reply in replies}
    server = f"the server at {address}"
    if Operation.ECHO in workload.operations:
        if None not in statuses:
            raise LoadError(f"{server} is a Farseal application and no echo server: check --app")
        return
    if statuses == {None}:
        raise LoadError(f"{server} does not speak Farseal's protocol; for an echo server give --app echo")
    if statuses == {Status.BAD_VERSION}:
        raise LoadError(f"{server} does not speak version {VERSION} of the request protocol")
    if statuses <= {Status.BAD_OPERATION, Status.BAD_LENGTH}:
        raise LoadError(f"{server} does not serve {app}: check --app")
    if isinstance(workload, KeyedWorkload):
        _check_size(probe, server, workload)
    expected = zip(batch.body_bytes.tolist(), batch.body_digests.tolist(), strict=True)
    if not any(_summary(reply.body) == right for reply, right in zip(replies, expected, strict=True)):
        flags = (
            "--seed"
            if isinstance(workload, KeyedWorkload)
            else "--vectors, --metric, --lists, --nprobe, --size and --seed"
        )
        raise LoadError(f"{server} holds other data than ours: give the {flags} that it was started with")


def _check_size(probe: _Probe, server: str, workload: KeyedWorkload) -> None:
    lookup = workload.operations[0]
    if probe.holds(lookup, workload.items - 1) and not probe.holds(lookup, workload.items):
        return
    item_bytes = workload.data_bytes // workload.items
    held_bytes = probe.count_items(lookup) * item_bytes
    whole_mib = held_bytes >> 20
    size = f"{whole_mib}M" if held_bytes - (whole_mib << 20) < item_bytes else str(held_bytes)
    raise LoadError(
        f"{server} holds {held_bytes:,} bytes and not {workload.data_bytes:,}: give --size {size}"
    )


def _summary(body: bytes) -> tuple[int, int]:
    words = np.frombuffer(body + bytes(-len(body) % WORD_BYTES), np.uint64)
    return len(body), int(digest(words[np.newaxis])[0])
