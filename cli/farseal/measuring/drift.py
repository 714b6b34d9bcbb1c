"""Corrects a benchmark's samples for changes in the machine's speed from round to round."""

import statistics
from collections.abc import Callable, Sequence


def without_drift(
    samples: dict[str, list[float]], mean: Callable[[Sequence[float]], float] = statistics.fmean
) -> dict[str, float]:
    """Each case's median, after scaling every round to the speed of the median round."""
    speeds = [mean(one_round) for one_round in zip(*samples.values(), strict=True)]
    usual = statistics.median(speeds)
    return {
        case: statistics.median(value * usual / speed for value, speed in zip(values, speeds, strict=True))
        for case, values in samples.items()
    }
