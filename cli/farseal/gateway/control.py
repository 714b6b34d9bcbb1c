"""Attaches, inspects and detaches a gateway. It lives in the kernel, so no crash can leave the link open."""

import contextlib
import enum
import fcntl
import os
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from farseal.errors import FarsealError
from farseal.gateway import data_plane, key_record, links
from farseal.gateway.config import Config
from farseal.signals import ENDING

_LOCK = "/run/farseal-gateway.lock"  # root's alone, so that no other user can hold up a change


class Replaced(enum.Enum):
    NOTHING = enum.auto()
    THIS_RELEASE = enum.auto()
    ANOTHER_RELEASE = enum.auto()


@contextlib.contextmanager
def _whole_change() -> Iterator[None]:
    """One at a time, and a signal waits for its end."""
    data_plane.check_machine()
    with open(os.open(_LOCK, os.O_RDWR | os.O_CREAT, 0o600)) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        before = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _remove(interface: str) -> bool:
    link = links.all_links().get(interface)
    had_filters = link is not None and data_plane.detach(link.index)
    found = links.remove_loop(interface) or had_filters
    if link and found:
        links.remove_unused_hooks(interface)
    return found


def attach(config: Config, record: Path) -> Replaced:
    """`record` is this site's record of keys. A failure leaves an earlier gateway at work."""
    with _whole_change():
        link = links.find(config.interface)
        if not link.is_ethernet:
            raise FarsealError(f"{link.name} is not an Ethernet interface")
        if link.kind in ("bridge", "openvswitch"):
            raise FarsealError(
                f"{link.name} is a bridge, and what it forwards passes it by:"
                " name its port that faces the other site"
            )
        if link.master_kind in ("bond", "team"):
            raise FarsealError(f"{link.name} is only one part of a {link.master_kind}: name the whole")
        links.remove_loop(link.name, only_stale=True)
        replaces = data_plane.has_gateway(link.index)
        release = Replaced.THIS_RELEASE if data_plane.status(link.index) else Replaced.ANOTHER_RELEASE
        try:
            wiring = data_plane.Wiring(link.index, *links.make_loop(link), link.mtu)
            with data_plane.loaded(config, wiring) as plane:
                links.add_hooks(link.name)
                plane.fill(config, key_record.add(record, data_plane.session_ids(config)))
                plane.attach()
        except (FarsealError, OSError):
            if not replaces:
                _remove(link.name)
            raise
        if not replaces and any(
            signal.getsignal(each) != signal.SIG_IGN for each in signal.sigpending() & set(ENDING)
        ):
            _remove(link.name)  # the command is about to report that it was interrupted
        return release if replaces else Replaced.NOTHING


def detach(interface: str) -> None:
    with _whole_change():
        if not _remove(interface):
            raise FarsealError(f"no gateway is attached to {interface}")


def _warnings(link: links.Link, attached_mtu: int) -> Iterator[str]:
    """Changes since the attach that lose packets where no counter sees it."""
    working = {name for name, each in links.all_links().items() if each.is_up}
    if not {link.loop_entry, link.loop_exit} <= working:
        yield f"{link.loop_entry} is down or gone, so protected traffic is dropped: attach again"
    if link.mtu != attached_mtu:
        yield f"the MTU of {link.name} has changed from {attached_mtu} to {link.mtu}: attach again"


def status(interface: str) -> dict[str, Any]:
    data_plane.check_machine()
    link = links.find(interface)
    if not (found := data_plane.status(link.index)):
        if data_plane.has_gateway(link.index):
            raise FarsealError(
                f"another release of Farseal attached the gateway on {interface}, which is still at work:"
                ' replace it with `attach`, as "Upgrading two sites" in docs/gateway.md says'
            )
        lost = (
            ": it was made again since the attach, so its traffic crosses in the clear"
            if links.loops_of(interface)
            else ""
        )
        raise FarsealError(f"no gateway is attached to {interface}{lost}")
    found["keys"].sort(key=lambda key: (key["peer"], key["switch_id"]))
    return {"format": 1, "interface": interface, "warnings": list(_warnings(link, found["mtu"])), **found}
