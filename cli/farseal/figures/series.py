"""Reads quantities out of a panel's repeats."""

import math
import statistics
from dataclasses import dataclass

from farseal.figures.spread import Spread
from farseal.figures.store import Record
from farseal_loadgen.samples import too_few_samples


class NotMeasuredError(LookupError):
    """The folder lacks a panel, or the panel a curve."""


@dataclass(frozen=True)
class Point:
    x: float
    y: Spread
    few_samples: bool

    @property
    def is_null(self) -> bool:
        return math.isinf(self.y.median)


def curves(panel: Record) -> list[str]:
    return list(panel["repeats"][0])


def repeats_at(panel: Record, *keys: str) -> list[Record]:
    """What each repeat holds under those nested keys."""
    found = panel["repeats"]
    for key in keys:
        if key not in found[0]:
            raise NotMeasuredError(key)
        found = [repeat[key] for repeat in found]
    return list(found)


def quantity(panel: Record, *keys: str) -> Spread:
    return Spread.of(record[keys[-1]] for record in repeats_at(panel, *keys[:-1]))


def latencies(panel: Record, curve: str, percentile: str) -> list[Point]:
    by_load = zip(*(repeat["points"] for repeat in repeats_at(panel, curve)), strict=True)
    return [
        Point(
            same[0]["offered_rps"],
            Spread.of(point[percentile] for point in same),
            too_few_samples(percentile, [point["samples"] for point in same]),
        )
        for same in by_load
        if all(point["samples"] for point in same)
    ]


def tail_ratios(panel: Record, curve: str, other: str) -> list[Point]:
    """The first curve's P99.9 over the other's, at every load at which both have one."""
    others = {point.x: point for point in latencies(panel, other, "p999_us") if not point.is_null}
    return [
        Point(point.x, point.y / others[point.x].y, point.few_samples or others[point.x].few_samples)
        for point in latencies(panel, curve, "p999_us")
        if point.x in others and not point.is_null
    ]


def achievable(panel: Record, curve: str) -> list[Point]:
    """Against the local share. A repeat in which no load met the bound counts as zero."""
    return [
        Point(
            same[0]["local_share"],
            Spread.of(found["achievable_rps"] or 0 for found in same),
            too_few_samples("p999_us", [found["samples"] for found in same if found["samples"]] or [0]),
        )
        for same in zip(*repeats_at(panel, curve), strict=True)
    ]


def mean_achievable(panel: Record, curve: str) -> Spread:
    """Over the local memory sizes."""
    by_repeat = zip(*(point.y.values for point in achievable(panel, curve)), strict=True)
    return Spread.of(map(statistics.fmean, by_repeat))


def all_points(panel: Record, curve: str) -> list[Record]:
    return [point for repeat in repeats_at(panel, curve) for point in repeat["points"]]


def typical(panel: Record, curve: str, name: str) -> float | None:
    """The median of an optional field over all of a curve's points."""
    values: list[float] = [point[name] for point in all_points(panel, curve) if point.get(name) is not None]
    return statistics.median(values) if values else None
