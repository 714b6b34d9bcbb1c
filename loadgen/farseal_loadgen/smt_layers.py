"""scapy layers for SMT. Once imported, scapy finds it in UDP on any port, and as its own IP protocol."""

from scapy.fields import (
    BitEnumField,
    BitField,
    ByteEnumField,
    ByteField,
    IntField,
    ShortField,
    XLongField,
    XShortField,
)
from scapy.layers.inet import IP
from scapy.layers.inet6 import IPv6
from scapy.packet import Packet, bind_layers

from farseal_loadgen.layers import DatagramGuesser

IP_PROTOCOL = 253
HEADER_BYTES = 40
TYPES = dict(enumerate(("data", "grant", "resend", "busy", "unknown", "no_session"), start=1))
CONTENTS = dict(enumerate(("handshake", "early", "sealed", "notice")))


class SMT(Packet):
    name = "SMT"
    fields_desc = [  # noqa: RUF012
        ShortField("sport", 0),
        ShortField("dport", 0),
        IntField("offset", 0),
        IntField("length", 0),
        BitField("words", HEADER_BYTES // 4, 4),
        BitField("reserved", 0, 4),
        ByteEnumField("type", 1, TYPES),
        ByteField("format", 1),
        BitField("from_server", 0, 1),
        BitEnumField("content", 2, 7, CONTENTS),
        XLongField("unused", 0),
        XLongField("session", 0),
        BitField("era", 0, 16),
        BitField("id", 0, 48),
    ]

    def guess_payload_class(self, payload: bytes) -> type[Packet]:
        starts_with_record = (self.type, self.offset) == (1, 0) and self.content != 0 and len(payload) >= 5
        return SMTRecord if starts_with_record else super().guess_payload_class(payload)

    def answers(self, other: Packet) -> int:
        return (
            isinstance(other, SMT)
            and self.from_server > other.from_server
            and (self.session, self.id) == (other.session, other.id)
        )

    def mysummary(self) -> str:
        return self.sprintf("SMT %type% %content% %id%: %offset% of %length%")


class SMTRecord(Packet):
    """The header of a message's first TLS record. Its payload is ciphertext."""

    name = "TLS record"
    fields_desc = [ByteField("type", 23), XShortField("version", 0x0303), ShortField("length", 0)]  # noqa: RUF012


def _recognise(datagram: bytes) -> type[Packet] | None:
    is_ours = (
        len(datagram) >= HEADER_BYTES and datagram[12] == 0xA0 and datagram[13] in TYPES and datagram[14] == 1
    )
    return SMT if is_ours else None


DatagramGuesser.others.append(_recognise)
bind_layers(IP, SMT, proto=IP_PROTOCOL)
bind_layers(IPv6, SMT, nh=IP_PROTOCOL)
