"""Each program's ratios to its baselines, and their geometric means and worst values."""

import collections
import statistics
from collections.abc import Iterator, Sequence

from farseal.benchmarks.programs import Cases
from farseal.benchmarks.real_programs.guest import READAHEADS
from farseal.benchmarks.real_programs.plan import NODES, Plan, case


def _definitions(shares: Sequence[int]) -> Iterator[tuple[str, str, list[str]]]:
    """Each ratio's name, its numerator, and the cases of which the least is its denominator."""
    for share in shares:
        for node in NODES:
            ours = f"{share}.{node}"
            yield f"{ours}.time_over_plain", f"{ours}.time", ["plain.time"]
            yield f"{ours}.time_over_beside", f"{ours}.time", [f"{ours}.beside.time"]
            if share == 100:
                continue  # what Linux and LRU count is then next to nothing
            for count in ("faults", "pages_moved"):
                settings = [f"{share}.linux.{readahead}.{count}" for readahead in READAHEADS]
                yield f"{ours}.{count}_over_linux", f"{ours}.{count}", settings
            yield f"{ours}.misses_over_lru", f"{ours}.misses", [f"{share}.lru.misses"]
    yield "timed.time_over_nbd", "timed.tcp.time", [f"timed.nbd.{readahead}.time" for readahead in READAHEADS]


def of(plan: Plan, cases: Cases) -> Cases:
    """A ratio is left out where a side was not measured, or the denominator is 0."""
    values = {name: float(result["value"]) for name, result in cases.items()}
    found: dict[str, list[float]] = collections.defaultdict(list)
    ratios: Cases = {}
    for ratio, top, bottoms in _definitions(plan.shares):
        for program in plan.programs:
            measured = [values[name] for each in bottoms if (name := f"{program}.{each}") in values]
            if f"{program}.{top}" in values and min(measured, default=0) > 0:
                found[ratio].append(values[f"{program}.{top}"] / min(measured))
                ratios |= case(f"{program}.{ratio}", found[ratio][-1], "ratio")
    for ratio, each in found.items():
        ratios |= case(f"mean.{ratio}", statistics.geometric_mean(each) if all(each) else 0, "ratio")
        ratios |= case(f"worst.{ratio}", max(each), "ratio")
    return ratios
