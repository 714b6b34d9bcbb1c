"""Reads Linux's tables of sockets, such as /proc/net/tcp."""

import re
import struct
from ipaddress import IPv6Address, ip_address

from farseal.guests.network import Port

TABLES = ("tcp", "tcp6", "udp", "udp6")
LISTENING = {"tcp": "0A", "udp": "07"}  # the state of a socket that waits for anybody

# As `grep -H` prints a row: the table, the local address and port, the state, and later the inode.
_ROW = re.compile(r"(tcp|udp)6?: *\d+: (\w+):(\w{4}) \w+:\w{4} (\w\w)(?: +\S+){5} +(\d+)")


def listeners(rows: str) -> dict[int, Port]:
    """By inode. Each of the rows starts with its table's name and a colon."""
    return {
        int(inode): Port(protocol, _address(words), int(port, 16))
        for protocol, words, port, state, inode in _ROW.findall(rows)
        if state == LISTENING[protocol]
    }


def _address(words: str) -> str:
    """The kernel prints an address as 32-bit words in the CPU's byte order."""
    address = ip_address(b"".join(struct.pack("<I", int(word, 16)) for word in re.findall(".{8}", words)))
    return str((isinstance(address, IPv6Address) and address.ipv4_mapped) or address)
