"""Sweeps the load on a server for each way of paging, or on a server that is already up."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from farseal.errors import FarsealError
from farseal.files.overwrites import File, refuse_overwrites
from farseal.measuring.drift import without_drift
from farseal.measuring.report import Report
from farseal.measuring.subject import Remote, Setup, Subject, load_errors_reported
from farseal_loadgen import results
from farseal_loadgen.accounting import Fields
from farseal_loadgen.errors import UnfitError
from farseal_loadgen.generator import LoadGenerator, PointOptions
from farseal_loadgen.interval_log import LOG_NAMES
from farseal_loadgen.progress import stage
from farseal_loadgen.schedule import NS_PER_SECOND
from farseal_loadgen.turns import end_turn, in_turns

_SHARES_OF_PEAK = (0.15, 0.3, 0.45, 0.6, 0.75, 0.9, 1.1)
# An interleaved sweep's loads are close together, since a slower server's knee may lie anywhere among them.
_SHARES_OF_HIGHEST_PEAK = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.85, 1, 1.2)
_LONGEST_PEAK_NS = 3 * NS_PER_SECOND
_ROUNDS = 5  # of an interleaved sweep, each of which visits every point
_PEAK_ROUNDS = 15


@dataclasses.dataclass(frozen=True)
class Sweep:
    subject: Subject
    places: Sequence[Setup | Remote]  # one curve each
    rates_rps: Sequence[float] | None  # None means shares of each server's own peak
    duration_ns: int
    out: Path
    warm_up_ns: int | None = None
    # If set, all nodes run at once and take turns at the same loads, so a slow period affects every point.
    interleaved: bool = False


@dataclasses.dataclass(frozen=True)
class _Server:
    name: str
    generator: LoadGenerator
    conditions: Fields
    check: Callable[[], None]  # raises if the server has gone


def run_sweep(sweep: Sweep) -> None:
    """Writes the results and prints the table. A sweep that stops early still reports its finished points."""
    paths = [sweep.out / name for name in results.FILE_NAMES + LOG_NAMES]
    refuse_overwrites(File(f"the result {path}", path) for path in paths)
    report = Report(sweep.out)
    with load_errors_reported():
        results.prepare_folder(sweep.out)
        try:
            if sweep.interleaved:
                with ExitStack() as nodes:
                    servers = [nodes.enter_context(_server(sweep, each, report)) for each in sweep.places]
                    _measure_in_turns(sweep, servers, report)
            else:
                for place in sweep.places:
                    with _server(sweep, place, report) as server:
                        _measure_points(sweep, server, report)
        except UnfitError:
            report.abandon()
            raise
        except BaseException:
            report.finish()
            raise
        report.complete = True
        report.finish()
    if report.wrong_replies:
        first = f"; the first: {report.first_wrong}" if report.first_wrong else ""
        raise FarsealError(
            f"{report.wrong_replies:,} replies had the wrong content, warm-ups included{first}"
        )


@contextmanager
def _server(sweep: Sweep, place: Setup | Remote, report: Report) -> Iterator[_Server]:
    options = PointOptions(sweep.warm_up_ns, report.log)
    if isinstance(place, Remote):
        name = str(place.address)
        target: str | None = name
        opening = sweep.subject.reached(place, name, options)
    else:
        target, name = None, f"{place.paging.fetch}, {place.paging.crypto}"
        opening = sweep.subject.started(place, name, options)
    with opening as server:
        yield _Server(name, server.generator, server.conditions | {"target": target}, server.check)
        report.wrong_replies += server.generator.wrong_replies
        report.first_wrong = report.first_wrong or getattr(server.generator, "first_wrong", None)


def _measure_points(sweep: Sweep, server: _Server, report: Report) -> None:
    peak_rps, rates = None, sweep.rates_rps
    if not rates:
        with stage(f"{server.name}: finding the peak"):
            peak_rps = round(server.generator.peak(min(sweep.duration_ns, _LONGEST_PEAK_NS)), 1)
        rates = _loads(_SHARES_OF_PEAK, peak_rps)
    seconds = len(rates) * (sweep.duration_ns + (sweep.warm_up_ns or 0)) / NS_PER_SECOND
    with stage(f"{server.name}: {_extent(rates)}", seconds) as show:
        for done, rate in enumerate(rates, start=1):
            report.add(
                server.conditions | server.generator.measure(rate, sweep.duration_ns) | {"peak_rps": peak_rps}
            )
            server.check()
            show(done / len(rates))


def _measure_in_turns(sweep: Sweep, servers: Sequence[_Server], report: Report) -> None:
    turn_ns = sweep.duration_ns // _ROUNDS
    with stage("finding the peaks"):
        generators = {server.name: server.generator for server in servers}
        peaks = without_drift(in_turns(generators, lambda load: load.peak(turn_ns), _PEAK_ROUNDS))
    rates = sweep.rates_rps or _loads(_SHARES_OF_HIGHEST_PEAK, max(peaks.values()))
    points = [(server, server.generator.new_point(rate, turn_ns)) for rate in rates for server in servers]
    with stage(f"taking turns at {_extent(rates)}") as show:
        for turn in range(_ROUNDS * len(points)):
            report.log.point = place = turn % len(points)
            server, point = points[place]
            server.generator.take_turn(point)
            report.put(place, server.conditions | point.fields() | {"peak_rps": round(peaks[server.name], 1)})
            server.check()
            end_turn(server.generator)
            show((turn + 1) / (_ROUNDS * len(points)))
    for _, point in points:
        point.warn_if_behind()


def _loads(shares: Sequence[float], peak_rps: float) -> list[float]:
    return [float(f"{share * peak_rps:.3g}") for share in shares]


def _extent(rates: Sequence[float]) -> str:
    return " to ".join(f"{rate:,.10g}" for rate in sorted({min(rates), max(rates)})) + " requests/s"
