"""One sentence on what a busy-waiting curve and a yielding one show."""

import math
from collections.abc import Sequence

from farseal_loadgen.conditions import conditions_of
from farseal_loadgen.curves import Curve, percentile_of

_SAME_WITHIN = 0.1  # peaks differ by about this much between runs
_KEEPS_UP_WITHIN = 0.85  # of a peak


def compare_fetches(curves: Sequence[Curve]) -> str | None:
    """None unless the curves are those two and alike otherwise, with measured peaks and the same loads."""
    by_fetch = {curve.first.get("fetch"): curve for curve in curves}
    if len(curves) != 2 or by_fetch.keys() != {"busy", "yield"}:
        return None
    busy, yielding = by_fetch["busy"], by_fetch["yield"]
    if (
        conditions_of(busy.first | {"fetch": "yield"}) != conditions_of(yielding.first)
        or [load.offered_rps for load in busy.loads] != [load.offered_rps for load in yielding.loads]
        or not busy.peak_rps
        or not yielding.peak_rps
    ):
        return None

    busy_peak, yield_peak = busy.peak_rps.median, yielding.peak_rps.median
    ratio = yield_peak / busy_peak
    verdict = "is level" if abs(ratio - 1) < _SAME_WITHIN else "is ahead" if ratio > 1 else "is behind"
    sentence = (
        f"Yielding {verdict}: it peaks at {yield_peak:,.0f} requests/s,"
        f" {ratio:.2f} times busy-waiting's {busy_peak:,.0f}"
    )
    # Latency at a peak says only how long the queue may grow, so compare it where both keep up.
    busy_tails, yield_tails = _sound_tails(busy), _sound_tails(yielding)
    shared = busy_tails.keys() & yield_tails.keys()
    if rate := max(
        (each for each in shared if each <= _KEEPS_UP_WITHIN * min(busy_peak, yield_peak)), default=0
    ):
        sentence += (
            f", and at {rate:,.0f} requests/s"
            f" its P99 is {yield_tails[rate]:,.0f} µs against {busy_tails[rate]:,.0f}"
        )
    return sentence + "."


def _sound_tails(curve: Curve) -> dict[float, float]:
    """The P99 at each load at which it has a value, and enough samples."""
    tails = {load.offered_rps: percentile_of(load.points, "p99_us") for load in curve.loads}
    return {
        rate: tail.median
        for rate, tail in tails.items()
        if tail and math.isfinite(tail.median) and not tail.few_samples
    }
