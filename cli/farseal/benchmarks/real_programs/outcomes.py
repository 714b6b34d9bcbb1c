"""Turns the outcomes of a case's rounds into results."""

import statistics
from collections.abc import Sequence

from farseal.benchmarks.programs import Cases
from farseal.benchmarks.real_programs.plan import case
from farseal.benchmarks.real_programs.running import Outcome

_UNITS = {"faults": "faults", "write_faults": "faults", "stalled_ns": "ns"}


def _with_totals(counts: dict[str, int]) -> dict[str, int]:
    if "fetches" in counts:
        moved = counts["fetches"] + counts["writebacks"]
        return counts | {"pages_moved": moved, "misses": counts["fetches"] - counts["prefetches"]}
    if "pages_in" in counts:
        return counts | {"pages_moved": counts["pages_in"] + counts["pages_out"]}
    return counts


def counts(name: str, rounds: Sequence[Outcome | None]) -> Cases:
    """Medians. A round that is None was ended by the OOM killer, and then nothing else is reported."""
    if None in rounds:
        return case(f"{name}.out_of_memory", rounds.count(None), "runs")
    tables = [_with_totals(outcome.counts) for outcome in rounds if outcome]
    cases: Cases = {}
    for count in tables[0]:
        median = statistics.median_low(table[count] for table in tables)
        cases |= case(f"{name}.{count}", median, _UNITS.get(count, "pages"))
    return cases


def time_and_counts(name: str, rounds: Sequence[Outcome | None]) -> Cases:
    if None in rounds:
        return counts(name, rounds)
    seconds = statistics.median(outcome.seconds for outcome in rounds if outcome)
    return case(f"{name}.time", seconds, "s") | counts(name, rounds)
