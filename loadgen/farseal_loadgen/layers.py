"""scapy layers for the request protocol. Importing this teaches scapy to find them in UDP on any port."""

from collections.abc import Callable
from typing import Any, ClassVar

from scapy.fields import (
    ByteEnumField,
    ByteField,
    LEIntField,
    LELongField,
    LEShortEnumField,
    LEShortField,
    XLEIntField,
    XLELongField,
)
from scapy.layers.inet import UDP
from scapy.layers.inet6 import IPv6  # noqa: F401  (so that captures over IPv6 are dissected too)
from scapy.packet import Packet, Raw

from farseal_loadgen.parts import PART, PART_MAGIC
from farseal_loadgen.protocol import HEADER, REPLY_MAGIC, REQUEST, REQUEST_MAGIC, VERSION, Operation, Status


def _header_fields(magic: int) -> list[Any]:
    statuses = {status.value: status.name.lower() for status in Status}
    return [
        XLEIntField("magic", magic),
        ByteField("version", VERSION),
        ByteEnumField(
            "operation", Operation.READ.value, {kind.value: kind.name.lower() for kind in Operation}
        ),
        LEShortField("flags", 0)
        if magic == PART_MAGIC
        else LEShortEnumField("status", Status.OK.value, statuses),
        LELongField("id", 0),
    ]


class FarsealRequest(Packet):
    """A search's vector is its payload."""

    name = "Farseal request"
    fields_desc = [*_header_fields(REQUEST_MAGIC), LELongField("index", 0), LELongField("count", 1)]  # noqa: RUF012

    def mysummary(self) -> str:
        return self.sprintf("Farseal request %id%: %operation% %index%")


class FarsealPart(Packet):
    """Its payload is the bytes of a long request from `offset` on."""

    name = "Farseal part"
    fields_desc = [  # noqa: RUF012
        *_header_fields(PART_MAGIC),
        XLELongField("token", 0),
        LEIntField("request_bytes", 0),
        LEIntField("offset", 0),
    ]

    def mysummary(self) -> str:
        return self.sprintf(
            "Farseal part of request %id%: %operation%, from byte %offset% of %request_bytes%"
        )


class FarsealReply(Packet):
    """The body is its payload."""

    name = "Farseal reply"
    fields_desc = _header_fields(REPLY_MAGIC)

    def answers(self, other: Packet) -> int:
        return isinstance(other, FarsealRequest | FarsealPart) and other.id == self.id

    def mysummary(self) -> str:
        return self.sprintf("Farseal reply %id%: %operation% %status%")


class DatagramGuesser(Packet):
    others: ClassVar[list[Callable[[bytes], type[Packet] | None]]] = []  # for datagrams with no magic of ours

    @classmethod
    def dispatch_hook(cls, datagram: bytes = b"", *_arguments: Any, **_options: Any) -> type[Packet]:
        magic = int.from_bytes(datagram[:4], "little")
        if magic == REQUEST_MAGIC and len(datagram) >= REQUEST.itemsize:
            return FarsealRequest
        if magic == PART_MAGIC and len(datagram) >= PART.size:
            return FarsealPart
        if magic == REPLY_MAGIC and len(datagram) >= HEADER.size:
            return FarsealReply
        return next(filter(None, (guess(datagram) for guess in cls.others)), Raw)


# Not a binding: one for every port would hide those that are made later, such as RoCE's.
UDP.default_payload_class = lambda _layer, _payload: DatagramGuesser  # type: ignore[method-assign, assignment]
