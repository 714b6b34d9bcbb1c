"""Whether a claim held."""

import math
from dataclasses import dataclass
from enum import Enum

from farseal.figures.spread import Spread

_FEWEST_REPEATS = 3
LEAST_GAIN = 1.01  # for a claim that names no number, so that a tie does not hold it


class Verdict(Enum):
    HELD = "held"
    NOT_HELD = "not held"
    UNCLEAR = "unclear"
    ASSUMED = "assumed"  # it follows from an input, so the run is no evidence either way
    NOT_MEASURED = "not measured"


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    ours: str  # the figure, or what the data lacks


def judge(measured: Spread, above: float = -math.inf, below: float = math.inf) -> Verdict:
    """Whether a quantity lies between two limits. It is unclear when a limit is inside the spread."""
    if len(measured.values) < _FEWEST_REPEATS:
        return Verdict.UNCLEAR
    if above < measured.low and (measured.high < below or math.isinf(below)):
        return Verdict.HELD
    if measured.high < above or measured.low > below:
        return Verdict.NOT_HELD
    return Verdict.UNCLEAR
