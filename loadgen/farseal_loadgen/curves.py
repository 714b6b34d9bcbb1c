"""Sorts a run's points into curves, and each curve's into the repeats of one load."""

import math
import statistics
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from farseal_loadgen.accounting import Fields
from farseal_loadgen.conditions import conditions_of
from farseal_loadgen.samples import samples_in, too_few_samples

MOST_CURVES = 56  # a plot has this many different looks
_MEASURED_CONDITIONS = ("data_bytes", "recall")  # these may vary a little among a curve's repeats


@dataclass(frozen=True, eq=False)
class Run:
    """What one results.json holds."""

    points: Sequence[Fields]
    machine: Mapping[str, object] = field(default_factory=dict)
    complete: bool = True
    name: str = ""  # its folder's, where it is drawn with others


class Spread(NamedTuple):
    """A figure over its repeats. A percentile among unanswered requests is infinite."""

    median: float
    low: float
    high: float
    few_samples: bool = False

    @classmethod
    def of(cls, values: Iterable[float], few_samples: bool = False) -> "Spread":
        ordered = sorted(values)
        return cls(statistics.median(ordered), ordered[0], ordered[-1], few_samples)


def percentile_of(repeats: Sequence[Fields], name: str) -> Spread | None:
    """`repeats` are points, or the same part of each. None if they had no requests."""
    sampled = [each for each in repeats if samples_in(each) or each[name] is not None]
    if not sampled:
        return None
    is_few = too_few_samples(name, [samples_in(each) for each in sampled])
    return Spread.of((math.inf if each[name] is None else each[name] for each in sampled), is_few)


@dataclass(eq=False)
class Load:
    """One offered load of one curve, with a point from each repeat."""

    points: list[Fields] = field(default_factory=list)

    @property
    def offered_rps(self) -> float:
        return float(self.points[0]["offered_rps"])

    @property
    def fell_behind(self) -> bool:
        return any(point.get("fell_behind") for point in self.points)


@dataclass(eq=False)
class Curve:
    run: Run
    loads: list[Load]  # in the order in which they were measured

    @property
    def first(self) -> Fields:
        """Its conditions are those of the whole curve."""
        return self.loads[0].points[0]

    @property
    def points(self) -> list[Fields]:
        return [point for load in self.loads for point in load.points]

    @property
    def peak_rps(self) -> Spread | None:
        by_repeat = {point.get("repeat"): point["peak_rps"] for point in self.points if point.get("peak_rps")}
        return Spread.of(by_repeat.values()) if by_repeat else None


def curves_of(run: Run) -> list[Curve]:
    seen: Counter[Hashable] = Counter()
    curves: dict[Hashable, dict[Hashable, Load]] = {}
    for point in run.points:
        curve, rate = _curve_key(point), point["offered_rps"]
        seen[curve, point.get("repeat"), rate] += 1
        visit = seen[curve, point.get("repeat"), rate]
        # A file without curves' names can hold two servers with equal fields, as after --crypto auto,rnic.
        loads = curves.setdefault(curve if point.get("curve") else (curve, visit > 1), {})
        loads.setdefault((rate, visit), Load()).points.append(point)
    return [Curve(run, list(loads.values())) for loads in curves.values()]


def _curve_key(point: Fields) -> Hashable:
    conditions = conditions_of(point)
    if name := point.get("curve"):
        return name, *(each for key, each in conditions.items() if key not in _MEASURED_CONDITIONS)
    return point.get("peak_rps"), point.get("local_bytes"), *conditions.values()
