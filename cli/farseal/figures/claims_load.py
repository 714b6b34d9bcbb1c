"""The paper's claims about whole systems under load: its abstract and its section 5.2."""

import math

from farseal.figures import series
from farseal.figures.profiles import CONTROL
from farseal.figures.series import NotMeasuredError, Point
from farseal.figures.spread import Spread
from farseal.figures.store import Panels, Record
from farseal.figures.verdict import Finding, Verdict, finding, judge
from farseal.figures.wording import curve_name, microseconds, number, rate, ratio

_MINIMAL_DIFFERENCE = 0.1
_RNIC_SHARES_ITS_CORE = "the software RNIC shares one core with the load generator"


def _peak(panel: Record, curve: str) -> Spread:
    return series.quantity(panel, curve, "peak_rps")


def _costs(panel: Record, *curves: str) -> str:
    """What a request costs each server, which is where a difference in throughput comes from."""
    peaks = {curve_name(curve): _peak(panel, curve).median for curve in curves}
    costs = (f"{name} {number(1e6 / peak if peak else math.inf)} µs" for name, peak in peaks.items())
    return f"Time for each request at peak: {', '.join(costs)}."


def _cipher_share(panels: Panels, program: str, curve: str) -> str:
    """How much offload could save at best."""
    engine = curve.split(".")[1]
    fetches = series.typical(panels[program], curve, "fetches_per_request")
    if not fetches or "latency" not in panels or engine not in panels["latency"]["repeats"][0]["read"]:
        return ""
    cipher_ns = fetches * series.quantity(panels["latency"], "read", engine, "crypto_ns").median
    share = cipher_ns * _peak(panels[program], curve).median / 1e9
    return (
        f" At {fetches:.1f} pages a request, the cipher is about {microseconds(cipher_ns)} of"
        f" {curve_name(curve)}'s, or {share:.0%}."
    )


def _causes(program: str, winner: str) -> tuple[str, str]:
    """Of the paper's winner winning, and of its losing."""
    if winner.startswith("busy"):
        return (
            "a busy-waiting worker sits out the RNIC's work, so offload frees nothing",
            "the software RNIC opens a page in the pass that moves it, so the wait is no longer",
        )
    lost = f"{_RNIC_SHARES_ITS_CORE}, and that core fills before the worker's"
    if program != "explicit":
        lost = "the cipher is a small part of a Linux fault, and posting a configure costs about as much"
    return "the worker serves other requests while the RNIC opens the page", lost


def _evidence(panels: Panels, program: str, winner: str, loser: str) -> str:
    on_cpu = loser if winner.endswith("rnic") else winner
    share = "" if on_cpu.endswith("rnic") else _cipher_share(panels, program, on_cpu)
    return _costs(panels[program], winner, loser) + share


def higher_achievable(panels: Panels, program: str, winner: str, loser: str) -> Finding:
    panel = panels[f"{program}-achievable"]
    won, lost = (series.mean_achievable(panel, curve) for curve in (winner, loser))
    evidence = _evidence(panels, program, winner, loser)
    if not won.median and not lost.median:
        return Finding(Verdict.UNCLEAR, f"Neither kept P99.9 under {panel['bound_us']:,.0f} µs", evidence)
    return finding(
        judge(won / lost, above=1),
        f"{ratio(won / lost)}: {rate(won.median)} against {rate(lost.median)} requests/s",
        evidence,
        *_causes(program, winner),
    )


def higher_peak(panels: Panels, program: str, winner: str, loser: str) -> Finding:
    won, lost = (_peak(panels[program], curve) for curve in (winner, loser))
    return finding(
        judge(won / lost, above=1),
        f"{ratio(won / lost)}: peaks of {rate(won.median)} and {rate(lost.median)} requests/s",
        _evidence(panels, program, winner, loser),
        *_causes(program, winner),
    )


def _shared_loads(panel: Record, winner: str, loser: str) -> list[tuple[Point, Point]]:
    """The P99.9 of both, at the loads that both sustain."""
    highest = min(_peak(panel, curve).median for curve in (winner, loser))
    lost = {point.x: point for point in series.latencies(panel, loser, "p999_us") if not point.is_null}
    won = [point for point in series.latencies(panel, winner, "p999_us") if not point.is_null]
    if pairs := [(point, lost[point.x]) for point in won if point.x in lost and point.x <= highest]:
        return pairs
    raise NotMeasuredError("a load that both sustain")


def _control_tail(panel: Record, rate_rps: float) -> float | None:
    points = series.latencies(panel, CONTROL, "p999_us") if CONTROL in series.curves(panel) else []
    return next((point.y.median for point in points if point.x == rate_rps), None)


def _tails(panel: Record, won: Point, lost: Point) -> str:
    text = f"P99.9 is {number(won.y.median)} µs against {number(lost.y.median)} µs"
    if control := _control_tail(panel, won.x):
        text += f", and {number(control)} µs with all data local"
    return text + (", from too few samples." if won.few_samples or lost.few_samples else ".")


def lower_tail(panels: Panels, program: str, winner: str, loser: str) -> Finding:
    """At the highest load that both sustain."""
    panel = panels[program]
    won, lost = _shared_loads(panel, winner, loser)[-1]
    return finding(
        judge(lost.y / won.y, above=1),
        f"The other's is {ratio(lost.y / won.y)} as high, at {rate(won.x)} requests/s",
        _tails(panel, won, lost),
        *_causes(program, winner),
    )


def tail_lower_by(panels: Panels, program: str, winner: str, loser: str, factor: float) -> Finding:
    """The paper gives its best load. Ours is the one whose worst repeat is best, so no stall picks it."""
    panel = panels[program]
    won, lost = max(_shared_loads(panel, winner, loser), key=lambda pair: (pair[1].y / pair[0].y).low)
    gain = lost.y / won.y
    lower = " It is lower in the paper's direction." if judge(gain, above=1) is Verdict.HELD else ""
    if (_control_tail(panel, won.x) or 0) > won.y.median / 2:
        shortfall = "the machine's own stalls put a floor under both tails"
    elif _peak(panel, winner).median < (1 + _MINIMAL_DIFFERENCE) * _peak(panel, loser).median:
        shortfall = f"{curve_name(winner)} has too little extra capacity to stay calm where the other queues"
    else:
        shortfall = "the factor depends on how far past its knee one system is driven, and for how long"
    return finding(
        judge(gain, above=factor),
        f"{ratio(gain)} at {rate(won.x)} requests/s",
        f"{_tails(panel, won, lost)}{lower} {_evidence(panels, program, winner, loser)}",
        if_held=f"at that load {curve_name(loser)} is near its peak and queues, while the other has room",
        if_not=shortfall,
    )


def overlap_is_essential(panels: Panels, program: str) -> Finding:
    panel = panels[program]
    busy, yielding = (
        _peak(panel, f"{fetch}.rnic") / _peak(panel, f"{fetch}.vaes") for fetch in ("busy", "yield")
    )
    # Both halves must hold: offload gains with overlap, and not without it.
    margin = Spread.of(map(min, yielding.values, (1 / gain if gain else math.inf for gain in busy.values)))
    gains_anyway, never_gains = _causes(program, "busy.vaes")[1], _causes(program, "yield.rnic")[1]
    return finding(
        judge(margin, above=1),
        f"RNIC over VAES, peak throughput: {ratio(busy)} busy-waiting, {ratio(yielding)} yielding",
        _costs(panel, "busy.vaes", "busy.rnic", "yield.vaes", "yield.rnic"),
        if_held="only a worker that yields can use the time that the RNIC spends on the page",
        if_not=never_gains if yielding.median < 1 else gains_anyway,
    )


def engines_alike(panels: Panels, program: str) -> Finding:
    rnic, vaes = (_peak(panels[program], curve) for curve in ("yield.rnic", "yield.vaes"))
    return finding(
        judge(rnic / vaes, above=1 - _MINIMAL_DIFFERENCE, below=1 + _MINIMAL_DIFFERENCE),
        f"{ratio(rnic / vaes)}: peaks of {rate(rnic.median)} and {rate(vaes.median)} requests/s",
        _evidence(panels, program, "yield.rnic", "yield.vaes"),
        if_held="faults and the search itself take nearly all of a request's time",
        if_not="a query fetches many pages, so a difference for each page adds up",
    )
