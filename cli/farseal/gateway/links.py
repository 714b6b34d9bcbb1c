"""Network interfaces: the link, and the loop that strips offloads from its protected traffic."""

import ctypes
import fcntl
import json
import os
import shutil
import socket
import struct
import subprocess
from dataclasses import dataclass
from typing import Any

from farseal.errors import FarsealError

_SIOCETHTOOL = 0x8946
_ETHTOOL_STXCSUM = 0x17


def run(tool: str, *arguments: str | int) -> Any:
    """Runs `ip` or `tc`, and returns what it lists."""
    if not (path := shutil.which(tool, path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")):
        raise FarsealError(f"`{tool}` is missing: install iproute2")
    words = list(map(str, arguments))
    done = subprocess.run([path, "-json", *words], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise FarsealError(f"`{tool} {' '.join(words)}` failed: {done.stderr.strip()}")
    return json.loads(done.stdout.strip() or "[]")


@dataclass(frozen=True)
class Link:
    name: str
    index: int
    mtu: int
    is_ethernet: bool
    is_up: bool
    alias: str
    kind: str
    master_kind: str

    @property
    def loop_entry(self) -> str:
        return f"sm4in{self.index}"

    @property
    def loop_exit(self) -> str:
        return f"sm4out{self.index}"


def all_links() -> dict[str, Link]:
    return {
        each["ifname"]: Link(
            each["ifname"],
            each["ifindex"],
            each["mtu"],
            each.get("link_type") == "ether",
            "UP" in each["flags"],
            each.get("ifalias", ""),
            each.get("linkinfo", {}).get("info_kind", ""),
            each.get("linkinfo", {}).get("info_slave_kind", ""),
        )
        for each in run("ip", "-details", "link", "show")
    }


def find(name: str) -> Link:
    if name not in (links := all_links()):
        raise FarsealError(f"there is no interface {name}; this machine has {', '.join(links)}")
    return links[name]


def _hook_qdisc(name: str) -> str | None:
    kinds = (each["kind"] for each in run("tc", "qdisc", "show", "dev", name))
    return next((kind for kind in kinds if kind in ("clsact", "ingress")), None)


def add_hooks(name: str) -> None:
    kind = _hook_qdisc(name)
    if kind == "ingress":  # it would take the egress filter too, and run it on the wrong side
        raise FarsealError(f"{name} has an `ingress` qdisc, which has no egress hook: use `clsact` instead")
    if kind is None:
        run("tc", "qdisc", "add", "dev", name, "clsact")


def remove_unused_hooks(name: str) -> None:
    if _hook_qdisc(name) == "clsact" and not any(
        run("tc", "filter", "show", "dev", name, side) for side in ("ingress", "egress")
    ):
        run("tc", "qdisc", "delete", "dev", name, "clsact")


def stop_checksum_offload(name: str) -> None:
    request = ctypes.create_string_buffer(struct.pack("II", _ETHTOOL_STXCSUM, 0))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as any_socket:
        fcntl.ioctl(
            any_socket, _SIOCETHTOOL, struct.pack("16sP16x", name.encode(), ctypes.addressof(request))
        )


def _loop_alias(link_name: str) -> str:
    return f"farseal gateway on {link_name}"


def make_loop(link: Link) -> tuple[int, int]:
    """Returns the indexes of its entry and its exit. It completes one that exists."""
    ends = (link.loop_entry, link.loop_exit)
    if link.loop_entry not in all_links():
        run("ip", "link", "add", ends[0], "type", "veth", "peer", "name", ends[1])
    for end in ends:
        # So that the kernel sends nothing of its own there.
        run("ip", "link", "set", end, "arp", "off", "multicast", "off", "alias", _loop_alias(link.name))
        if os.path.exists("/proc/net/if_inet6"):
            run("ip", "link", "set", end, "addrgenmode", "none")
    stop_checksum_offload(link.loop_entry)
    add_hooks(link.loop_exit)
    for end in ends:
        run("ip", "link", "set", end, "mtu", 65535, "gso_max_segs", 1, "up")
    return socket.if_nametoindex(ends[0]), socket.if_nametoindex(ends[1])


def loops_of(link_name: str, only_stale: bool = False) -> list[str]:
    """Their entries. A stale one is that of an earlier link of this name."""
    links = all_links()
    own_entry = links[link_name].loop_entry if link_name in links else None
    stale = [
        name
        for name, each in links.items()
        if name != own_entry and name.startswith("sm4in") and each.alias == _loop_alias(link_name)
    ]
    return [*stale, own_entry] if own_entry and own_entry in links and not only_stale else stale


def remove_loop(link_name: str, only_stale: bool = False) -> bool:
    """Returns whether there was one."""
    entries = loops_of(link_name, only_stale)
    for name in entries:
        run("ip", "link", "delete", name)
    return bool(entries)
