"""A gateway's file: its peers, their keys, and the traffic to protect. No message quotes a key."""

import difflib
import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from farseal.files.toml_file import Place, TomlFile

FORMAT = 1
BLOCKS = (1, 2, 4, 8)
ROUNDS = (1, 2, 4, 8, 16, 32)
ROCE_PORT = 4791
SECRET_BYTES = 16
WIRE_FORMATS = {"gcm": 2, "ctr": 1}  # by mode

Network = ipaddress.IPv4Network | ipaddress.IPv6Network
_Value = TypeVar("_Value")
_KINDS = {
    str: "text in quotes",
    int: "a whole number, without quotes",
    list: "a list in [ ]",
    dict: "a table",
}


@dataclass(frozen=True)
class Rule:
    kind: str  # roce, tcp, udp or all
    ports: range = range(0)


ROCE = Rule("roce", range(ROCE_PORT, ROCE_PORT + 1))


@dataclass(frozen=True)
class Peer:
    name: str
    networks: Sequence[Network]
    secrets: dict[int, bytes] = field(repr=False)  # by switch_id
    send_key: int
    mode: str = "gcm"
    accept: frozenset[str] = frozenset({"gcm"})


@dataclass(frozen=True)
class Config:
    name: str
    interface: str
    peers: Sequence[Peer]
    protect: Sequence[Rule] = (ROCE,)
    port: int = 4794
    blocks: int = 8
    rounds: int = 4


class _Table:
    def __init__(self, file: TomlFile, place: Place, values: dict[str, Any], known: Sequence[str]) -> None:
        self.file, self.place, self.values = file, place, values
        for name in values:
            if name not in known:
                close = difflib.get_close_matches(name.lower(), known, n=1)
                hint = f"did you mean `{close[0]}`?" if close else f"this part takes {', '.join(known)}"
                file.refuse((*place, name), f"unknown setting: {hint}")

    def require(self, holds: object, cause: str, *steps: str | int) -> None:
        if not holds:
            self.file.refuse((*self.place, *steps), cause)

    def get(self, name: str, kind: type[_Value], default: _Value | None = None) -> _Value:
        if name not in self.values and default is not None:
            return default
        owner = f"peer {self.place[-1]}" if self.place else "the file"
        self.require(name in self.values, f"{owner} has no `{name}`")
        value: _Value = self.values[name]
        self.require(type(value) is kind, f"`{name}` must be {_KINDS[kind]}", name)
        self.require(not isinstance(value, int) or value.bit_length() < 64, "the number is too long", name)
        return value

    def texts(self, name: str, default: list[str] | None = None) -> list[str]:
        items: list[str] = self.get(name, list, default)
        self.require(items, f"`{name}` is empty", name)
        for index, item in enumerate(items):
            self.require(isinstance(item, str), f"each of `{name}` must be text in quotes", name, index)
        return items

    def choice(self, name: str, allowed: Sequence[int], default: int) -> int:
        value = self.get(name, int, default)
        self.require(value in allowed, f"`{name}` must be one of {', '.join(map(str, allowed))}", name)
        return value

    def check_site_name(self, name: str, *steps: str) -> None:
        cause = "a site's name has 1 to 63 of the letters A to Z, digits, `-`, `_` and `.`"
        self.require(re.fullmatch(r"[A-Za-z0-9_.-]{1,63}", name), cause, *steps)


def _rule(top: _Table, index: int, text: str, own_port: int) -> Rule:
    spelling = "".join(text.lower().split())
    if spelling == "all":
        return Rule("all")
    if spelling in ("roce", "rocev2"):
        return ROCE
    if not (found := re.fullmatch(r"(tcp|udp):([0-9]{1,9})(?:-([0-9]{1,9}))?", spelling)):
        forms = '"roce", "tcp:PORT", "udp:PORT", "tcp:FIRST-LAST" or "all"'
        top.file.refuse(("protect", index), f"cannot protect {text!r}: write {forms}")
    first, last = int(found[2]), int(found[3] or found[2])
    top.require(1 <= first <= last <= 65535, f"{text!r}: ports run upwards from 1 to 65535", "protect", index)
    is_own = found[1] == "udp" and first <= own_port <= last
    top.require(not is_own, f"{text!r} includes the gateways' own `port`, {own_port}", "protect", index)
    return Rule(found[1], range(first, last + 1))


def _mode(table: _Table, text: str, *steps: str | int) -> str:
    mode = text.strip().lower().removeprefix("sm4-")
    table.require(mode in WIRE_FORMATS, 'a mode is "gcm", or "ctr", which authenticates nothing', *steps)
    return mode


def _modes(table: _Table, mode: str, accept: frozenset[str]) -> tuple[str, frozenset[str]]:
    """The mode to send in, and those to accept. The arguments are what the table inherits."""
    if "mode" in table.values:
        mode = _mode(table, table.get("mode", str), "mode")
        accept = frozenset({mode})
    if "accept" in table.values:
        texts = enumerate(table.texts("accept"))
        accept = frozenset(_mode(table, text, "accept", index) for index, text in texts)
        table.require(mode in accept, f'`accept` must include the `mode`, which is "{mode}"', "accept")
    return mode, accept


def _networks(peer: _Table, owners: dict[str, str | int]) -> list[Network]:
    networks = []
    for index, text in enumerate(peer.texts("networks")):
        place = (*peer.place, "networks", index)
        try:
            address = ipaddress.ip_interface(text.strip())
        except ValueError:
            peer.file.refuse(place, f"{text!r} is not a network such as 10.2.0.0/16 or fd00:2::/64")
        network = address.network
        if address.ip != network.network_address:
            peer.file.refuse(place, f"{text!r} has host bits set: write {network} or {address.ip}")
        if isinstance(address.ip, ipaddress.IPv6Address) and address.ip.ipv4_mapped:
            peer.file.refuse(place, f"{text!r} would match no packet: write it as IPv4")
        if str(network) in owners:
            peer.file.refuse(place, f"{network} is already listed for peer {owners[str(network)]}")
        owners[str(network)] = peer.place[-1]
        networks.append(network)
    return networks


def _secrets(peer: _Table) -> dict[int, bytes]:
    secrets: dict[int, bytes] = {}
    for label, text in peer.get("keys", dict).items():
        is_id = re.fullmatch(r"[0-9]{1,5}", label) and 1 <= int(label) <= 65535
        peer.require(is_id, "a key is named by its switch_id, from 1 to 65535", "keys", label)
        peer.require(int(label) not in secrets, f"key {int(label)} is given twice", "keys", label)
        digits = re.sub(r"[\s:]", "", text).lower().removeprefix("0x") if isinstance(text, str) else ""
        cause = (
            f"key {label} must be {2 * SECRET_BYTES} hex digits in quotes; `farseal gateway key` makes one"
        )
        peer.require(re.fullmatch(f"[0-9a-f]{{{2 * SECRET_BYTES}}}", digits), cause, "keys", label)
        secrets[int(label)] = bytes.fromhex(digits)
    peer.require(secrets, "`keys` is empty", "keys")
    return secrets


def _peer(
    top: _Table, name: str, own_name: str, modes: tuple[str, frozenset[str]], owners: dict[str, str | int]
) -> Peer:
    values = top.values["peers"][name]
    top.require(isinstance(values, dict), "each peer is a table that starts with [peers.NAME]", "peers", name)
    top.check_site_name(name, "peers", name)
    top.require(name != own_name, "a peer cannot have this gateway's own name", "peers", name)
    peer = _Table(top.file, ("peers", name), values, ("networks", "keys", "send_key", "mode", "accept"))
    networks, secrets = _networks(peer, owners), _secrets(peer)
    is_clear = len(secrets) == 1 or "send_key" in values
    peer.require(is_clear, f"peer {name} has several keys, so `send_key` must say which to send with")
    send_key = peer.get("send_key", int, min(secrets))
    peer.require(send_key in secrets, f"peer {name} has no key {send_key}", "send_key")
    return Peer(name, networks, secrets, send_key, *_modes(peer, *modes))


def read(path: Path) -> Config:
    file = TomlFile(path, "gateway file")
    if isinstance(version := file.document.get("format"), int) and version != FORMAT:
        file.refuse(("format",), f"this Farseal reads only `format = {FORMAT}`")
    known = ("format", "name", "interface", "protect", "mode", "accept", "port", "blocks", "rounds", "peers")
    top = _Table(file, (), file.document, known)
    top.require("format" in top.values, f"the file must start with `format = {FORMAT}`")
    top.get("format", int)
    name, interface = top.get("name", str), top.get("interface", str)
    top.check_site_name(name, "name")
    top.require(re.fullmatch(r"[^\s/:\0]{1,15}", interface), "that is not an interface's name", "interface")
    port = top.get("port", int, Config.port)
    top.require(1 <= port <= 65535 and port != ROCE_PORT, "`port` is from 1 to 65535, and not RoCE's", "port")
    protect = [_rule(top, index, text, port) for index, text in enumerate(top.texts("protect", ["roce"]))]
    blocks, rounds = top.choice("blocks", BLOCKS, Config.blocks), top.choice("rounds", ROUNDS, Config.rounds)
    top.require(top.values.get("peers"), "the file has no peer: add a table [peers.NAME]")
    top.require(isinstance(top.values["peers"], dict), "each peer starts with [peers.NAME]", "peers")
    modes = _modes(top, Peer.mode, Peer.accept)
    owners: dict[str, str | int] = {}
    peers = [_peer(top, peer, name, modes, owners) for peer in top.values["peers"]]
    return Config(name, interface, peers, protect, port, blocks, rounds)
