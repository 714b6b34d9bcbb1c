"""The paper's claims about whole systems under load: its abstract and its section 5.2."""

import math

from farseal.figures import series
from farseal.figures.series import NotMeasuredError, Point
from farseal.figures.spread import Spread
from farseal.figures.store import Panels, Record
from farseal.figures.verdict import LEAST_GAIN, Finding, Verdict, judge
from farseal.figures.wording import rate, ratio

_MINIMAL_DIFFERENCE = 0.1
_SUSTAINED_SHARE_OF_PEAK = 0.98  # any nearer, a point ends before its queue has settled


def _peak(panel: Record, curve: str) -> Spread:
    return series.quantity(panel, curve, "peak_rps")


def higher_achievable(panels: Panels, program: str, winner: str, loser: str) -> Finding:
    panel = panels[f"{program}-achievable"]
    won, lost = (series.mean_achievable(panel, curve) for curve in (winner, loser))
    if not won.median and not lost.median:
        return Finding(Verdict.UNCLEAR, f"Neither kept P99.9 under {panel['bound_us']:,.0f} µs")
    return Finding(judge(won / lost, above=LEAST_GAIN), ratio(won / lost))


def higher_peak(panels: Panels, program: str, winner: str, loser: str) -> Finding:
    gain = _peak(panels[program], winner) / _peak(panels[program], loser)
    return Finding(judge(gain, above=LEAST_GAIN), ratio(gain))


def _sustained_tail_ratios(panel: Record, winner: str, loser: str) -> list[Point]:
    """Past a server's peak its tail grows for as long as the point lasts, so any ratio could be had there."""
    highest = _SUSTAINED_SHARE_OF_PEAK * min(_peak(panel, curve).median for curve in (winner, loser))
    if points := [point for point in series.tail_ratios(panel, loser, winner) if point.x <= highest]:
        return points
    raise NotMeasuredError("a load that both sustain")


def _judge_tails(gain: Point, factor: float) -> Finding:
    ours = f"{ratio(gain.y)} at {rate(gain.x)}/s"
    if gain.few_samples:
        return Finding(Verdict.UNCLEAR, f"{ours}, from too few samples")
    return Finding(judge(gain.y, above=factor), ours)


def lower_tail(panels: Panels, program: str, winner: str, loser: str) -> Finding:
    """At the highest load that both sustain."""
    return _judge_tails(_sustained_tail_ratios(panels[program], winner, loser)[-1], LEAST_GAIN)


def tail_lower_by(panels: Panels, program: str, winner: str, loser: str, factor: float) -> Finding:
    """The paper gives its best load. Ours is the one whose worst repeat is best, so no stall picks it."""
    gains = _sustained_tail_ratios(panels[program], winner, loser)
    return _judge_tails(max(gains, key=lambda gain: (not gain.few_samples, gain.y.low)), factor)


def overlap_is_essential(panels: Panels, program: str) -> Finding:
    panel = panels[program]
    busy, yielding = (
        _peak(panel, f"{fetch}.rnic") / _peak(panel, f"{fetch}.vaes") for fetch in ("busy", "yield")
    )
    # Both halves must hold: offload gains with overlap, and not without it.
    margin = Spread.of(map(min, yielding.values, (1 / gain if gain else math.inf for gain in busy.values)))
    return Finding(judge(margin, above=LEAST_GAIN), f"{ratio(busy)}, then {ratio(yielding)}")


def engines_alike(panels: Panels, program: str) -> Finding:
    gain = _peak(panels[program], "yield.rnic") / _peak(panels[program], "yield.vaes")
    return Finding(judge(gain, above=1 - _MINIMAL_DIFFERENCE, below=1 + _MINIMAL_DIFFERENCE), ratio(gain))
