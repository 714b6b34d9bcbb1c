"""Loads the eBPF programs and fills their tables, through extensions/gateway/calls.cc."""

import contextlib
import ctypes
import functools
import hmac
import json
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from farseal import native
from farseal.errors import FarsealError
from farseal.gateway.config import ROCE, WIRE_FORMATS, Config, Peer, Rule

_PORT_REASONS = {"roce": 1, "udp": 1 | 2, "tcp": 4}  # as in extensions/gateway/formats.h
_CAPABILITIES = {"CAP_NET_ADMIN": 12, "CAP_SYS_ADMIN": 21}
_FIRST_USER_NAMESPACE = ["0", "0", "4294967295"]


@dataclass(frozen=True)
class Wiring:
    """Interface indexes, and the link's MTU. The default is for programs that will not be attached."""

    link: int = 0
    loop_entry: int = 0
    loop_exit: int = 0
    mtu: int = 1500


@functools.cache
def _library() -> ctypes.CDLL:
    return native.load("libfarseal_gateway.so")


def _call(name: str, result: Any, *arguments: Any) -> Any:
    function = _library()[f"gateway_{name}"]
    function.restype = result
    value = function(*arguments)
    if result is not None and value in (None, -1):
        raise FarsealError(_call("error", ctypes.c_char_p).decode(errors="replace"))
    return value


def check_machine() -> None:
    """Raises FarsealError if this build or this user cannot run a gateway."""
    _library()
    held = int(re.findall(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[0], 16)
    if missing := [name for name, bit in _CAPABILITIES.items() if not held >> bit & 1]:
        raise FarsealError(f"the gateway needs {' and '.join(missing)}: run it as root")
    users = Path("/proc/self/uid_map")
    if users.exists() and users.read_text().split() != _FIRST_USER_NAMESPACE:
        raise FarsealError(
            "the gateway needs the machine's own root, since a user namespace cannot load eBPF"
        )


def _derive(secret: bytes, purpose: int | str, first_site: str, second_site: str, switch_id: int) -> bytes:
    """HKDF-SHA256 with no salt."""
    info = f"farseal netsm4 {purpose} {first_site} {second_site} {switch_id}".encode()
    return hmac.digest(hmac.digest(bytes(32), secret, "sha256"), info + b"\1", "sha256")


def _session_id(site: str, peer: Peer, switch_id: int) -> bytes:
    return _derive(peer.secrets[switch_id], "session", site, peer.name, switch_id)[:16]


def session_ids(config: Config) -> list[bytes]:
    """One for each key. They do not reveal the keys."""
    return [_session_id(config.name, peer, switch_id) for peer in config.peers for switch_id in peer.secrets]


def _direction_keys(site: str, peer: Peer, switch_id: int) -> bytes:
    """Each has 16 bytes of key and 4 of check, ordered as DerivedKeys in extensions/gateway/data_plane.h."""
    return b"".join(
        _derive(peer.secrets[switch_id], WIRE_FORMATS[mode], sender, receiver, switch_id)[:20]
        for mode in ("ctr", "gcm")
        for sender, receiver in ((site, peer.name), (peer.name, site))
    )


def _port_table(rules: Sequence[Rule]) -> bytes:
    table = bytearray(1 << 16)
    done_below = dict.fromkeys(_PORT_REASONS, 0)  # so that overlapping ranges cost nothing more
    for rule in sorted(
        (ROCE if each.kind == "all" else each for each in rules), key=lambda each: each.ports[0]
    ):
        for port in range(max(rule.ports.start, done_below[rule.kind]), rule.ports.stop):
            table[port] |= _PORT_REASONS[rule.kind]
            done_below[rule.kind] = port + 1
    return bytes(table)


class DataPlane:
    def __init__(self, handle: ctypes.c_void_p) -> None:
        self._handle = handle

    def _do(self, name: str, *arguments: bytes | int | ctypes.Array[ctypes.c_char]) -> None:
        _call(name, ctypes.c_int, self._handle, *arguments)

    def fill(self, config: Config, new_sessions: Container[bytes]) -> None:
        """`new_sessions` has the ids of the keys that this site has never had before."""
        for number, peer in enumerate(config.peers):
            for network in peer.networks:
                address = network.network_address.packed
                self._do("add_network", address, len(address), network.prefixlen, number, peer.send_key)
            formats = WIRE_FORMATS[peer.mode], sum(1 << WIRE_FORMATS[mode] for mode in peer.accept)
            for switch_id in peer.secrets:
                session = _session_id(config.name, peer, switch_id)
                use = number, peer.name.encode(), switch_id, switch_id == peer.send_key, *formats
                derived = session + _direction_keys(config.name, peer, switch_id)
                self._do("add_key", *use, session in new_sessions, derived)

    def attach(self) -> None:
        self._do("attach")

    def apply_cipher(
        self, key: bytes, counter_block: bytes, text: bytes, associated: bytes = b""
    ) -> tuple[bytes, bytes]:
        """SM4-CTR in the kernel, on up to 3 KiB, and the GCM tag for the counter block's nonce."""
        buffer, tag = ctypes.create_string_buffer(text, len(text)), ctypes.create_string_buffer(16)
        self._do("apply_cipher", key, counter_block, associated, len(associated), buffer, len(text), tag)
        return buffer.raw, tag.raw


@contextlib.contextmanager
def loaded(config: Config, wiring: Wiring) -> Iterator[DataPlane]:
    """Its tables are sized for `config`, and empty. What the block attaches outlives it."""
    options = asdict(wiring) | {
        "name": config.name,
        "port": config.port,
        "blocks": config.blocks,
        "rounds": config.rounds,
        "protects_all": Rule("all") in config.protect,
        "keys": sum(len(peer.secrets) for peer in config.peers),
        "networks": sum(len(peer.networks) for peer in config.peers),
    }
    program = bytes(native.built(f"lib/gateway/{config.blocks}x{config.rounds}.o"))
    ports = _port_table(config.protect)
    handle = ctypes.c_void_p(_call("load", ctypes.c_void_p, program, json.dumps(options).encode(), ports))
    try:
        yield DataPlane(handle)
    finally:
        _call("close", None, handle)


def has_gateway(link: int) -> bool:
    """Of any release."""
    return bool(_call("has_gateway", ctypes.c_int, link))


def status(link: int) -> dict[str, Any] | None:
    """None unless the link has a gateway of this release."""
    found: dict[str, Any] | None = json.loads(_call("status", ctypes.c_char_p, link))
    return found


def detach(link: int) -> bool:
    return bool(_call("detach", ctypes.c_int, link))
