"""One offered load on one server, and what its turns have measured so far."""

import sys
from collections import Counter
from dataclasses import dataclass, field

from farseal_loadgen.accounting import LATE_NS, Fields, Tally
from farseal_loadgen.schedule import NS_PER_SECOND


@dataclass
class Point:
    rate_rps: float
    warm_up_ns: int  # of each turn
    turn_ns: int
    tally: Tally
    conditions: Fields
    # These include the warm-ups.
    answered: int = 0
    strays: int = 0
    counters: Counter[str] = field(default_factory=Counter)  # the growth of the server's, if it shows any

    def fields(self) -> Fields:
        summary = self.tally.summary()
        # Counters are read only between runs, so the warm-ups' share is taken off in proportion.
        measured_share = summary["completed"] / max(1, self.answered)

        def scaled(name: str) -> int | None:
            return round(self.counters[name] * measured_share) if name in self.counters else None

        return {
            **self.conditions,
            "offered_rps": self.rate_rps,
            **summary,
            "stray_replies": self.strays,
            "dropped_replies": 0,
            "fetches": scaled("fetches"),
            "write_backs": scaled("writebacks"),
            "shed": self.counters.get("shed"),
            "duration_s": self.tally.turns * self.turn_ns / NS_PER_SECOND,
            "warm_up_s": self.warm_up_ns / NS_PER_SECOND,
            "turns": self.tally.turns,
            "timestamps": "software",
            "timestamp_source": "rnic",
        }

    def warn_if_behind(self, curve: str | None = None) -> None:
        summary = self.tally.summary()
        if summary["fell_behind"]:
            warn(
                curve,
                f"the generator fell behind at {self.rate_rps:,.10g} requests/s:"
                f" {summary['sent_late'] / summary['scheduled']:.1%} of the requests went"
                f" over {LATE_NS / 1e6:g} ms late or not at all, and their latency includes that",
            )


def warn(curve: str | None, text: str) -> None:
    """`curve` is the name of the curve that the warning is about, where there is one."""
    print(f"farseal: {curve}: {text}" if curve else f"farseal: {text}", file=sys.stderr)
