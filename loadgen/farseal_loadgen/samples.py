"""When a percentile rests on too few requests to be trusted."""

from collections.abc import Sequence

# A percentile has one request beyond it in this many.
ONE_IN = {"p50_us": 2, "p99_us": 100, "p999_us": 1000}
FEWEST_BEYOND = 10


def too_few_samples(percentile: str, samples: Sequence[int]) -> bool:
    """Each repeat needs a sample beyond the percentile, and all of them together need ten."""
    one_in = ONE_IN[percentile]
    return min(samples) < one_in or sum(samples) < FEWEST_BEYOND * one_in
