"""Whether a claim held."""

import math
from dataclasses import dataclass
from enum import Enum

from farseal.figures.spread import Spread

_FEWEST_REPEATS = 3


class Verdict(Enum):
    HELD = "held"
    NOT_HELD = "not held"
    UNCLEAR = "unclear"
    NOT_MEASURED = "not measured"


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    ours: str
    why: str


def judge(measured: Spread, above: float = -math.inf, below: float = math.inf) -> Verdict:
    """Whether a quantity lies between two limits. It is unclear when a limit is inside the spread."""
    if len(measured.values) < _FEWEST_REPEATS:
        return Verdict.UNCLEAR
    if above < measured.low and (measured.high < below or math.isinf(below)):
        return Verdict.HELD
    if measured.high < above or measured.low > below:
        return Verdict.NOT_HELD
    return Verdict.UNCLEAR


def finding(verdict: Verdict, ours: str, measured: str, if_held: str, if_not: str) -> Finding:
    """`measured` states what was measured. A cause was not, so it is offered only as likely."""
    if verdict is Verdict.UNCLEAR:
        return Finding(verdict, ours, f"{measured} The difference is inside the spread of the repeats.")
    cause = if_held if verdict is Verdict.HELD else if_not
    return Finding(verdict, ours, f"{measured} Likely cause: {cause}.")
