"""Requests of several packets, as apps/protocol.h defines them."""

import secrets
import struct

from farseal_loadgen.protocol import HEADER

PART_MAGIC = int.from_bytes(b"FSPT", "little")
PART = struct.Struct("<IBBHQQII")
PART_BYTES = 1408
WANTS_RECEIPT = 1

_MOST_PACKET_BYTES = 2032


def packets_of(request: bytes, receipts: bool = False) -> list[bytes]:
    """The request itself if it fits in a packet, or else its parts. Over SMT they must ask for `receipts`."""
    if len(request) <= _MOST_PACKET_BYTES:
        return [request]
    _, version, operation, _, number = HEADER.unpack_from(request)
    shared = (PART_MAGIC, version, operation, WANTS_RECEIPT if receipts else 0, number, secrets.randbits(64))
    return [
        PART.pack(*shared, len(request), offset) + request[offset : offset + PART_BYTES]
        for offset in range(0, len(request), PART_BYTES)
    ]


def is_receipt(packet: bytes) -> bool:
    return len(packet) == HEADER.size and HEADER.unpack(packet)[0] == PART_MAGIC


def packet_count(request_bytes: int) -> int:
    return 1 if request_bytes <= _MOST_PACKET_BYTES else -(-request_bytes // PART_BYTES)
