"""Checks that a server is there and holds the data that we expect, before any load is put on it."""

import time
from typing import NamedTuple, Protocol

import numpy as np

from farseal_loadgen.address import Address
from farseal_loadgen.errors import LoadError, UnfitError
from farseal_loadgen.parts import is_receipt, packets_of
from farseal_loadgen.protocol import (
    DESCRIPTION,
    HEADER,
    KEY_BYTES,
    REPLY_MAGIC,
    VERSION,
    WORD_BYTES,
    Description,
    Operation,
    Status,
    digest,
    make_requests,
)
from farseal_loadgen.rocksdb_mix import RocksDbMix
from farseal_loadgen.workloads import KeyedWorkload, RocksDbWorkload, Workload
from farseal_loadgen.zipf import ZipfWorkload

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
            raise UnfitError(f"the server at {self._address} sends datagrams that are no answers to ours")
        raise LoadError(f"no server at {self._address}: nothing answered in {_PATIENCE_SECONDS} s")

    def describe(self) -> _Reply:
        return self.ask(make_requests(Operation.DESCRIBE, np.zeros(1, np.uint64)).tobytes())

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
    """Also tells a RocksDbMix how many records the server has."""
    probe = _Probe(connected, address)
    server = f"the server at {address}"
    workload = workload.uniform if isinstance(workload, ZipfWorkload) else workload
    if isinstance(workload, RocksDbMix | RocksDbWorkload):
        reply = probe.describe()
        if reply.status == Status.OK and len(reply.body) == DESCRIPTION.size:
            return _check_records(Description(*DESCRIPTION.unpack(reply.body)), server, workload)
        if isinstance(workload, RocksDbMix):
            _check_protocol({reply.status}, server, "rocksdb with a --mix")
            raise UnfitError(f"{server} does not describe its records")
    batch = workload.draw(_SAMPLES, np.random.default_rng(0))
    replies = [probe.ask(request.tobytes()) for request in batch.requests]
    statuses = {reply.status for reply in replies}
    if Operation.ECHO in workload.operations:
        if None not in statuses:
            raise UnfitError(f"{server} is a Farseal application and no echo server: check --app")
        return
    _check_protocol(statuses, server, app)
    if isinstance(workload, KeyedWorkload):
        _check_size(probe, server, workload)
    expected = zip(batch.body_bytes.tolist(), batch.body_digests.tolist(), strict=True)
    if not any(_summary(reply.body) == right for reply, right in zip(replies, expected, strict=True)):
        flags = (
            "--seed"
            if isinstance(workload, KeyedWorkload)
            else "--vectors, --metric, --lists, --nprobe, --size and --seed"
        )
        raise UnfitError(f"{server} holds other data than ours: give the {flags} that it was started with")


def _check_protocol(statuses: set[int | None], server: str, app: str) -> None:
    if statuses == {None}:
        raise UnfitError(f"{server} does not speak Farseal's protocol; for an echo server give --app echo")
    if statuses == {Status.BAD_VERSION}:
        raise UnfitError(f"{server} does not speak version {VERSION} of the request protocol")
    if statuses <= {Status.BAD_OPERATION, Status.BAD_LENGTH}:
        raise UnfitError(f"{server} does not serve {app}: check --app")


def _check_records(held: Description, server: str, workload: RocksDbMix | RocksDbWorkload) -> None:
    if isinstance(workload, RocksDbMix) and workload.mix.writes and not held.is_writable:
        raise UnfitError(f"{server} is read-only, and this --mix writes: start the server with a --mix too")
    if held.value_bytes != workload.value_bytes:
        raise UnfitError(
            f"{server} has values of {held.value_bytes:,} bytes and not {workload.value_bytes:,}:"
            f" give --value-size {held.value_bytes}"
        )
    if held.loaded_records != workload.items:
        raise _other_size(server, held.loaded_records, KEY_BYTES + held.value_bytes, workload.data_bytes)
    if held.seed != workload.seed:
        raise UnfitError(f"{server} holds other data than ours: give --seed {held.seed}")
    if isinstance(workload, RocksDbMix):
        workload.present = held.records
    elif held.writes:
        raise UnfitError(
            f"{server} has been written to, and the paper's mix expects the data as it was loaded:"
            " give a --mix, or start the server again"
        )


def _check_size(probe: _Probe, server: str, workload: KeyedWorkload) -> None:
    lookup = workload.operations[0]
    if probe.holds(lookup, workload.items - 1) and not probe.holds(lookup, workload.items):
        return
    item_bytes = workload.data_bytes // workload.items
    raise _other_size(server, probe.count_items(lookup), item_bytes, workload.data_bytes)


def _other_size(server: str, items: int, item_bytes: int, our_bytes: int) -> UnfitError:
    held_bytes = items * item_bytes
    whole_mib = held_bytes >> 20
    size = f"{whole_mib}M" if held_bytes - (whole_mib << 20) < item_bytes else str(held_bytes)
    return UnfitError(f"{server} holds {held_bytes:,} bytes and not {our_bytes:,}: give --size {size}")


def _summary(body: bytes) -> tuple[int, int]:
    words = np.frombuffer(body + bytes(-len(body) % WORD_BYTES), np.uint64)
    return len(body), int(digest(words[np.newaxis])[0])
