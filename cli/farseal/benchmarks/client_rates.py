"""Times a client on one core against a server on another."""

import os
import statistics
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from farseal.benchmarks.programs import QUICK
from farseal_loadgen.accounting import Fields
from farseal_loadgen.generator import LoadGenerator

REPEATS = 1 if QUICK else 5
REPEAT_NS = 400_000_000

_MOST_STEPS = 1 if QUICK else 24


def servers_core() -> int:
    return max(os.sched_getaffinity(0))


@contextmanager
def off_the_servers_core() -> Iterator[None]:
    """Clients inherit this affinity. One that never yields needs a core to itself."""
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus - {servers_core()} or cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cpus)


def medians(cases: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    rounds = [{case: measure() for case, measure in cases.items()} for _ in range(REPEATS)]
    return {case: statistics.median(rates[case] for rates in rounds) for case in cases}


def open_loop(generator: LoadGenerator, rate_rps: float) -> Fields:
    point = generator.new_point(rate_rps, REPEAT_NS)
    generator.take_turn(point)
    return point.fields()


def highest_poisson_rate(generator: LoadGenerator, peak_rps: float, factor: float) -> float:
    """The first open-loop rate, from the peak down, that loses nothing and does not fall behind; else 0.

    Each rate is `factor` times the last. A stall of the machine fails a run at any rate, so a search upwards
    would stop far too soon.
    """
    for rate_rps in (peak_rps * factor**step for step in range(_MOST_STEPS)):
        point = open_loop(generator, rate_rps)
        if point["completed"] == point["scheduled"] and not point["fell_behind"]:
            return rate_rps
    return 0
