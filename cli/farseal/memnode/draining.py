"""Follows a node's drain, for its log and for `farseal drain`."""

import time
from typing import Any

from farseal.memnode.daemon import Daemon
from farseal.units import format_size

# A session must be in such a state for this long, since a broken connection is usually back at once.
_SETTLE_SECONDS = 1
_UNSAID_SETTLE_SECONDS = 5
_MOST_WAITS_NAMED = 20

_WAITS = {
    "no room": "waiting for room: the other nodes of {} cannot take the rest of its memory",
    "immovable": "waiting for {} to end: it holds remote blocks, which cannot move",
    "disconnected": "waiting for {} to reconnect, or to be given up for dead",
    "silent": "waiting for {}, which is silent: it is stopped, or is an ISO, which cannot move",
    "unsaid": "waiting for {}, whose release does not tell its progress; it may be waiting for room",
}


class Drain:
    def __init__(self, daemon: Daemon, cause: str) -> None:
        self._daemon = daemon
        self._began = time.monotonic()
        self._since: dict[tuple[str, str], float] = {}
        self._waits: list[str] = []
        self.waiting_sessions = 0
        daemon.drain()
        self._tenants = self._present(status := daemon.status())
        held = format_size(status["size_bytes"] - status["free_bytes"])
        daemon.log(f"draining, {cause}; sessions: {status['sessions']}, with {held}")

    def follow(self) -> dict[str, Any]:
        """Logs what has changed, and gives a report for `farseal drain`."""
        status, sessions, now = self._daemon.status(), self._daemon.sessions(), time.monotonic()
        for name in sorted(self._tenants - (present := self._present(status))):
            self._daemon.log(f"tenant {name} has left")
        self._tenants = present

        stuck = [(each["peer"], each["state"]) for each in sessions if each["state"] in _WAITS]
        self._since = {key: self._since.get(key, now) for key in stuck}
        settled = [
            (peer, state)
            for peer, state in stuck
            if now - self._since[peer, state]
            >= (_UNSAID_SETTLE_SECONDS if state == "unsaid" else _SETTLE_SECONDS)
        ]
        self.waiting_sessions = len(settled)
        waits = sorted({_WAITS[state].format(peer) for peer, state in settled})
        for wait in waits:
            if wait not in self._waits:
                self._daemon.log(f"the drain is {wait}")
        self._waits = waits

        if not status["sessions"]:
            self._daemon.log(f"drained in {now - self._began:.1f} s; stopping")
        return {
            "sessions": status["sessions"],
            "held_bytes": status["size_bytes"] - status["free_bytes"],
            "bytes_to_move": _bytes_to_move(status, sessions),
            "waits": waits[:_MOST_WAITS_NAMED],
        }

    @staticmethod
    def _present(status: dict[str, Any]) -> set[str]:
        return {name for name, tenant in status["tenants"].items() if name and tenant["sessions"]}


def _bytes_to_move(status: dict[str, Any], sessions: list[dict[str, Any]]) -> int:
    """A program frees its chunks only when it leaves, so the node has to take its word until then."""
    told = dict.fromkeys(status["tenants"], 0)
    for each in sessions:
        told[each["tenant"]] = told.get(each["tenant"], 0) + each["bytes_to_move"]
    untold = {each["tenant"] for each in sessions if each["state"] not in ("moving", "no room")}
    return sum(
        tenant["held_bytes"] if name in untold else min(told[name], tenant["held_bytes"])
        for name, tenant in status["tenants"].items()
    )
