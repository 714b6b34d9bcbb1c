"""What sealing costs RocksDB: its peak throughput with each wait policy and engine."""

import contextlib
import random
import time

from farseal import machine
from farseal.benchmarks.programs import QUICK, Cases
from farseal.figures.profiles import PAPER_LINK_DELAY_NS, PROFILES, SEED, Settings
from farseal.figures.servers import Server
from farseal.figures.site import Site
from farseal.figures.turns import Servers
from farseal.measuring.drift import without_drift
from farseal.measuring.subject import load_errors_reported

_CURVES = {
    "plain": "yield.none",
    **{
        f"{fetch}.{engine}": f"{fetch}.{engine}"
        for fetch in ("busy", "yield")
        for engine in (machine.fastest_cpu_engine(), "rnic")
    },
    "auto": "yield.auto",
}
_DATA_BYTES = 140 << 20
_TURN_NS = 100_000_000
_FEWEST_ROUNDS = 1 if QUICK else 9
_SECONDS = 0 if QUICK else 48


def run() -> Cases:
    deadline = time.monotonic() + _SECONDS
    cases = {
        case: Server("rocksdb", curve, _DATA_BYTES, _DATA_BYTES // 5)
        for case, curve in _CURVES.items()
        if machine.has_engine(curve.split(".")[1])
    }
    rates: dict[str, list[float]] = {case: [] for case in cases}
    order = random.Random(SEED)
    settings = Settings(PROFILES["quick"], PAPER_LINK_DELAY_NS)
    with load_errors_reported(), contextlib.closing(Servers(settings, Site())) as servers:
        # Many short turns in a changing order, so that changes in machine speed affect all cases alike.
        while len(rates["plain"]) < _FEWEST_ROUNDS or time.monotonic() < deadline:
            for group in servers.groups(cases):
                for case in order.sample(list(group), len(group)):
                    rates[case].append(servers.turn(group[case]).peak(_TURN_NS))
    return {case: {"value": round(rate), "unit": "rps"} for case, rate in without_drift(rates).items()}
