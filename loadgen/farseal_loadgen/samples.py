"""When a percentile rests on too few requests to be trusted."""

from collections.abc import Sequence

from farseal_loadgen.accounting import Fields

PERCENTILE_NAMES = {"p50_us": "P50", "p99_us": "P99", "p999_us": "P99.9"}
# A percentile has one request beyond it in this many.
ONE_IN = {"p50_us": 2, "p99_us": 100, "p999_us": 1000}
FEWEST_BEYOND = 10


def too_few_samples(percentile: str, samples: Sequence[int]) -> bool:
    """Each repeat needs a sample beyond the percentile, and all of them together need ten."""
    one_in = ONE_IN[percentile]
    return min(samples) < one_in or sum(samples) < FEWEST_BEYOND * one_in


def samples_in(counts: Fields) -> int:
    """`counts` is a point, one of its classes, or its `wire`."""
    return int(counts["scheduled"] if "scheduled" in counts else counts["samples"])


def with_few_samples(point: Fields) -> Fields:
    """Adds `few_samples` to the point, to its classes and to its `wire`, each judged on its own."""

    def marked(counts: Fields) -> Fields:
        return counts | {
            "few_samples": {name: too_few_samples(name, [samples_in(counts)]) for name in ONE_IN}
        }

    classes = {name: marked(counts) for name, counts in point["classes"].items()}
    return marked(point) | {"classes": classes, "wire": marked(point["wire"])}
