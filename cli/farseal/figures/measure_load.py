"""One repeat of a panel that puts servers under load."""

import contextlib
import io
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence

from farseal.figures.profiles import CONTROL, Experiment, Settings
from farseal.figures.servers import Load, Server
from farseal.figures.store import Record
from farseal.figures.turns import Servers
from farseal_loadgen.accounting import Fields

_SHARES_OF_PEAK = (0.2, 0.4, 0.55, 0.7, 0.8, 0.9, 1.0, 1.2)
_PAST_PEAK, _FURTHEST_PAST_PEAK = 1.08, 1.4  # a curve's last load is between these
_NARROWEST_STEP = 1.2  # a load within this ratio below a peak is always near enough to it
_CALIBRATION_ROUNDS = 3
_WANTED_SAMPLES = 1200  # so that a repeat has one beyond its P99.9
_MOST_LENGTHENING = 4
# Finest near the peak, where the engines differ.
_DESCENT = (1.02, 0.97, 0.92, 0.86, 0.79, 0.7, 0.6, 0.45, 0.3, 0.15)
_ASCENT = (1.07, 1.13, 1.2, 1.3, 1.45, 1.65)


def choose_rates(peaks_rps: Iterable[float], step: float, lowest_share: float = 0.2) -> list[float]:
    """Loads that all curves share, so that they can be compared, with one on each side of every peak."""
    peaks = sorted(peaks_rps)
    wanted = [share * peak for share in _SHARES_OF_PEAK for peak in (peaks[0], peaks[-1])]
    wanted += [share * peak for share in (0.95, 1.15) for peak in peaks]
    rates: list[float] = []
    for rate in sorted(wanted, reverse=True):
        if rate >= lowest_share * peaks[0] and (not rates or rate * step <= rates[-1]):
            rates.append(rate)
    rates = sorted(set(map(_rounded, rates)))
    for peak in peaks:
        rates = _around(rates, peak, step)
    return rates


def _rounded(rate: float) -> float:
    return float(f"{rate:.3g}")


def _around(rates: Sequence[float], peak: float, step: float) -> list[float]:
    """Adds a load just under the peak, and one a little past it, where there is none."""
    added = []
    if not any(peak / max(step, _NARROWEST_STEP) <= rate <= peak for rate in rates):
        added.append(_rounded(0.92 * peak))
    if not any(_is_past(rate, peak) for rate in rates):
        added.append(_rounded(1.2 * peak))
    return sorted({*rates, *added})


def _is_past(rate: float, peak: float) -> bool:
    return _PAST_PEAK * peak <= rate <= _FURTHEST_PAST_PEAK * peak


def _fit_loads(panel: Record, peaks: Mapping[str, float], step: float) -> None:
    """Ends each curve a little past its peak. The control, which is far quicker, ends with the others."""
    for curve, peak in peaks.items():
        if curve != CONTROL:
            panel["rates_rps"] = _around(panel["rates_rps"], peak, step)
            if not _is_past(panel["highest_rps"].get(curve, 0), peak):
                panel["highest_rps"][curve] = next(r for r in panel["rates_rps"] if _is_past(r, peak))
    if CONTROL in peaks:
        others = [highest for curve, highest in panel["highest_rps"].items() if curve != CONTROL]
        highest = min(_FURTHEST_PAST_PEAK * peaks[CONTROL], max(others, default=panel["rates_rps"][-1]))
        panel["highest_rps"][CONTROL] = round(max(highest, panel["rates_rps"][0]), 1)


def latency_repeat(program: str, settings: Settings, servers: Servers, panel: Record) -> Record:
    """Every curve at one load, then every curve at the next: a slow spell falls on all of them.

    A machine's speed drifts, so the loads follow the median of the peaks so far. When they change, the
    earlier repeats get the new loads too."""
    experiment = settings.profile.experiments[program]
    curves = servers.of(program)
    if "rates_rps" not in panel:
        _calibrate(servers, curves, experiment, panel)
    repeat: Record = {}
    repeats = [*panel["repeats"], repeat]
    for group in servers.groups(curves):
        for curve, peak in _peaks(servers, group, experiment).items():
            repeat[curve] = {"peak_rps": round(peak, 1), "points": []}
        medians = {curve: statistics.median(each[curve]["peak_rps"] for each in repeats) for curve in group}
        _fit_loads(panel, medians, experiment.rate_step)
        for each in repeats:
            _fill(each, servers, group, experiment, panel)
    return repeat


def _calibrate(servers: Servers, curves: Mapping[str, Server], experiment: Experiment, panel: Record) -> None:
    peaks: dict[str, float] = {}
    for group in servers.groups(curves):
        # The best of several, since a stall can only lower a peak.
        rounds = [_peaks(servers, group, experiment) for _ in range(_CALIBRATION_ROUNDS)]
        peaks |= {curve: max(found[curve] for found in rounds) for curve in group}
    far = [peak for curve, peak in peaks.items() if curve != CONTROL] or peaks.values()
    panel["rates_rps"] = choose_rates(far, experiment.rate_step, experiment.lowest_share)
    panel["highest_rps"] = {}


def _fill(
    repeat: Record, servers: Servers, group: Mapping[str, Server], experiment: Experiment, panel: Record
) -> None:
    """Gives each of the group's curves exactly its loads, measuring those that the repeat lacks."""
    had = {curve: {point["offered_rps"]: point for point in repeat[curve]["points"]} for curve in group}
    for curve in group:
        repeat[curve]["points"] = []
    for rate in panel["rates_rps"]:
        for curve, server in group.items():
            if rate > panel["highest_rps"][curve]:
                continue
            if rate not in had[curve]:
                point = _measure(servers.turn(server), rate, experiment)
                had[curve][rate] = _kept(point)
                panel["timestamps"] = point["timestamps"]
                if "rnic" in point and curve.endswith(".rnic"):
                    panel["rnic"] = point["rnic"]
            repeat[curve]["points"].append(had[curve][rate])


def _each_size(program: str, settings: Settings, servers: Servers) -> Iterator[tuple[float, str, Load]]:
    """A turn of each far server at each share of local memory."""
    experiment = settings.profile.experiments[program]
    # A server that is already up has the local memory that it was started with.
    own_share = round(experiment.local_bytes / experiment.data_bytes, 3)
    for share in (own_share,) if settings.targets else settings.profile.local_shares:
        curves = {curve: server for curve, server in servers.of(program, share).items() if curve != CONTROL}
        for group in servers.groups(curves):
            for curve, server in group.items():
                yield share, curve, servers.turn(server)


def floor_us(program: str, settings: Settings, servers: Servers) -> float:
    """The servers' typical P99.9 at half their peak, at the share of local memory where that is highest."""
    experiment = settings.profile.experiments[program]
    tails: dict[float, list[float]] = {}
    for share, _, load in _each_size(program, settings, servers):
        rate = round(load.peak(experiment.peak_ns) / 2, 1)
        found = [_measure(load, rate, experiment)["p999_us"] for _ in range(_CALIBRATION_ROUNDS)]
        tails.setdefault(share, []).extend(tail for tail in found if tail is not None)
    return max((statistics.median(found) for found in tails.values() if found), default=0)


def achievable_repeat(program: str, settings: Settings, servers: Servers, panel: Record) -> Record:
    repeat: Record = {}
    for share, curve, load in _each_size(program, settings, servers):
        found = achievable(load, settings.profile.experiments[program], panel["bound_us"])
        repeat.setdefault(curve, []).append({"local_share": share, **found})
    return repeat


def achievable(load: Load, experiment: Experiment, bound_us: float) -> Record:
    """Steps down from the peak. A stall can only fail a load, so the first to pass is the best estimate.

    If the very first passes, a stall may have lowered the peak, so it steps up instead."""
    peak = load.peak(experiment.peak_ns)
    found: Record = {"peak_rps": round(peak, 1), "achievable_rps": None, "samples": 0, "tried": []}

    def passes(share: float) -> bool:
        point = _measure(load, round(share * peak, 1), experiment)
        found["tried"].append([point["offered_rps"], point["p999_us"]])
        if point["p999_us"] is None or point["p999_us"] >= bound_us:
            return False
        found.update(achievable_rps=point["achieved_rps"], samples=point["scheduled"])
        return True

    if next(filter(passes, _DESCENT), None) == _DESCENT[0]:
        all(map(passes, _ASCENT))
    return found


def _measure(load: Load, rate_rps: float, experiment: Experiment) -> Fields:
    needed_ns = int(_WANTED_SAMPLES / rate_rps * 1e9)
    lengthen = experiment.always_lengthen or needed_ns <= _MOST_LENGTHENING * experiment.point_ns
    # In so short a point any stall makes the generator warn that it fell behind. The page counts those.
    with contextlib.redirect_stderr(io.StringIO()):
        return load.measure(rate_rps, max(needed_ns if lengthen else 0, experiment.point_ns))


def _peaks(servers: Servers, group: Mapping[str, Server], experiment: Experiment) -> dict[str, float]:
    rounds = [
        {curve: servers.turn(server).peak(experiment.peak_ns) for curve, server in group.items()}
        for _ in range(experiment.peak_turns)
    ]
    return {curve: statistics.median(rates[curve] for rates in rounds) for curve in group}


def _kept(point: Fields) -> Record:
    timed = point["classes"].get("get", point)  # as in the paper, SCANs load RocksDB but are not plotted
    kept: Record = {name: point[name] for name in ("offered_rps", "achieved_rps", "recall") if name in point}
    kept |= {name: timed[name] for name in ("p50_us", "p999_us")}
    kept |= {"samples": timed["scheduled"], "unanswered": timed["lost"] + timed["unsent"]}
    if point.get("fell_behind"):
        kept["fell_behind"] = True
    if point.get("fetches") is not None and point["completed"]:
        kept["fetches_per_request"] = round(point["fetches"] / point["completed"], 3)
    return kept
