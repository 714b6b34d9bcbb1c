"""One repeat of a panel that puts servers under load."""

import contextlib
import io
import statistics
from collections.abc import Iterable, Mapping

from farseal.figures.profiles import CONTROL, Experiment, Settings
from farseal.figures.servers import Load, Server, Servers, servers_for
from farseal.figures.store import Record
from farseal_loadgen.accounting import Fields

_SHARES_OF_PEAK = (0.2, 0.4, 0.55, 0.7, 0.8, 0.9, 1.0, 1.2)
_FURTHEST_PAST_PEAK = 1.25
_CALIBRATION_ROUNDS = 3
_WANTED_SAMPLES = 1200  # so that a repeat has one beyond its P99.9
_MOST_LENGTHENING = 4
# Finest near the peak, where the engines differ.
_DESCENT = (1.02, 0.97, 0.92, 0.86, 0.79, 0.7, 0.6, 0.45, 0.3, 0.15)


def choose_rates(peaks_rps: Iterable[float], step: float) -> list[float]:
    """Loads that all curves share, so that they can be compared, and that reach each one's knee."""
    peaks = sorted(peaks_rps)
    wanted = [share * peak for share in _SHARES_OF_PEAK for peak in (peaks[0], peaks[-1])]
    wanted += [share * peak for share in (0.95, 1.15) for peak in peaks]
    rates: list[float] = []
    for rate in sorted(wanted, reverse=True):
        if not rates or rate * step <= rates[-1]:
            rates.append(rate)
    return sorted({float(f"{rate:.3g}") for rate in rates})


def latency_repeat(program: str, settings: Settings, servers: Servers, panel: Record) -> Record:
    """Every curve at one load, then every curve at the next: a slow spell falls on all of them."""
    experiment = settings.profile.experiments[program]
    curves = servers_for(program, settings)
    if "rates_rps" not in panel:
        peaks: dict[str, float] = {}
        for group in servers.groups(curves):
            # The best of several, since a stall can only lower a peak, and every repeat depends on these.
            rounds = [_peaks(servers, group, experiment) for _ in range(_CALIBRATION_ROUNDS)]
            peaks |= {curve: max(found[curve] for found in rounds) for curve in group}
        far = [peak for curve, peak in peaks.items() if curve != CONTROL] or peaks.values()
        panel["rates_rps"] = choose_rates(far, experiment.rate_step)
        panel["highest_rps"] = {curve: round(_FURTHEST_PAST_PEAK * peak, 1) for curve, peak in peaks.items()}

    repeat: Record = {}
    for group in servers.groups(curves):
        peaks = _peaks(servers, group, experiment)
        repeat |= {curve: {"peak_rps": round(peak, 1), "points": []} for curve, peak in peaks.items()}
        for rate in panel["rates_rps"]:
            for curve, server in group.items():
                if rate <= max(panel["highest_rps"][curve], panel["rates_rps"][0]):
                    point = _measure(servers.turn(server), rate, experiment)
                    repeat[curve]["points"].append(_kept(point))
                    panel["timestamps"] = point["timestamps"]
    return repeat


def achievable_repeat(program: str, settings: Settings, servers: Servers, panel: Record) -> Record:
    experiment = settings.profile.experiments[program]
    # A server that is already up has the local memory that it was started with.
    own_share = round(experiment.local_bytes / experiment.data_bytes, 3)
    repeat: Record = {}
    for share in (own_share,) if settings.targets else settings.profile.local_shares:
        curves = {c: server for c, server in servers_for(program, settings, share).items() if c != CONTROL}
        for group in servers.groups(curves):
            for curve, server in group.items():
                found = achievable(servers.turn(server), experiment, panel["bound_us"])
                repeat.setdefault(curve, []).append({"local_share": share, **found})
    return repeat


def achievable(load: Load, experiment: Experiment, bound_us: float) -> Record:
    """Steps down from the peak. A stall can only fail a load, so the first to pass is the best estimate."""
    peak = load.peak(experiment.peak_ns)
    found: Record = {"peak_rps": round(peak, 1), "achievable_rps": None, "samples": 0, "tried": []}
    for share in _DESCENT:
        point = _measure(load, round(share * peak, 1), experiment)
        found["tried"].append([point["offered_rps"], point["p999_us"]])
        if point["p999_us"] is not None and point["p999_us"] < bound_us:
            return found | {"achievable_rps": point["achieved_rps"], "samples": point["scheduled"]}
    return found


def _measure(load: Load, rate_rps: float, experiment: Experiment) -> Fields:
    needed_ns = int(_WANTED_SAMPLES / rate_rps * 1e9)
    lengthen = experiment.point_ns < needed_ns <= _MOST_LENGTHENING * experiment.point_ns
    # In so short a point any stall makes the generator warn that it fell behind. The page counts those.
    with contextlib.redirect_stderr(io.StringIO()):
        return load.measure(rate_rps, needed_ns if lengthen else experiment.point_ns)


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
