"""Sweeps the load on a server for each way of paging, or on a server that is already up."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from farseal.errors import FarsealError
from farseal.files.overwrites import File, refuse_overwrites
from farseal.measuring.drift import without_drift
from farseal.measuring.lineup import Entry, line_up
from farseal.measuring.report import Report
from farseal.measuring.subject import Remote, Setup, Subject, load_errors_reported
from farseal_loadgen import results
from farseal_loadgen.accounting import Fields
from farseal_loadgen.errors import LoadError, UnfitError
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
    repeats: int = 1  # of a sweep that is not `interleaved`
    local_shares: Mapping[int, float] = dataclasses.field(default_factory=dict)  # of caps typed as shares


@dataclasses.dataclass(frozen=True)
class _Server:
    name: str  # the curve's, with the repeat if there are several
    generator: LoadGenerator
    conditions: Fields
    check: Callable[[], None]  # raises if the server has gone


def run_sweep(sweep: Sweep) -> None:
    """Writes the results and prints the table. A sweep that stops early still reports its finished points."""
    entries = line_up(sweep.places, sweep.local_shares, sweep.repeats)
    paths = [sweep.out / name for name in results.FILE_NAMES + LOG_NAMES]
    refuse_overwrites(File(f"the result {path}", path) for path in paths)
    report = Report(sweep.out)
    with load_errors_reported():
        results.prepare_folder(sweep.out)
        try:
            (_all_at_once if sweep.interleaved else _one_after_another)(sweep, entries, report)
        except UnfitError:
            report.abandon()
            raise
        except BaseException:
            report.finish(complete=False)
            raise
        report.finish(complete=True)
    report.refuse_wrong_replies()


def _one_after_another(sweep: Sweep, entries: Sequence[Entry], report: Report) -> None:
    """Each server has gone before the next one starts, since they would share cores."""
    rates = dict.fromkeys((entry.name for entry in entries), sweep.rates_rps)
    for repeat, entry in itertools.product(range(1, sweep.repeats + 1), entries):
        with (
            _failure_named(entry.name if len(entries) > 1 else None),
            _server(sweep, entry, repeat, report) as server,
        ):
            rates[entry.name] = _measure_points(sweep, server, rates[entry.name], report)
        del server  # its generator may hold hundreds of megabytes


def _all_at_once(sweep: Sweep, entries: Sequence[Entry], report: Report) -> None:
    with ExitStack() as nodes:
        servers = [nodes.enter_context(_server(sweep, entry, 1, report)) for entry in entries]
        _measure_in_turns(sweep, servers, report)


@contextmanager
def _failure_named(curve: str | None) -> Iterator[None]:
    try:
        yield
    except (FarsealError, LoadError) as error:
        if curve and not str(error).startswith(curve):
            error.args = (f"{curve}: {error}",)
        raise


@contextmanager
def _server(sweep: Sweep, entry: Entry, repeat: int, report: Report) -> Iterator[_Server]:
    name = entry.name + (f", repeat {repeat} of {sweep.repeats}" if sweep.repeats > 1 else "")
    options = PointOptions(sweep.warm_up_ns, report.log, name)
    if isinstance(entry.place, Remote):
        opening = sweep.subject.reached(entry.place, name, options)
    else:
        opening = sweep.subject.started(entry.place, name, options)
    with opening as server:
        conditions = server.conditions | entry.fields | {"repeat": repeat}
        yield _Server(name, server.generator, conditions, server.check)
        report.count_wrong_replies(entry.name, server.generator)


def _measure_points(
    sweep: Sweep, server: _Server, rates: Sequence[float] | None, report: Report
) -> Sequence[float]:
    """Returns the rates, which are shares of the server's peak if none are given."""
    peak_rps = None
    if (
        not sweep.rates_rps
    ):  # in later repeats too, so that each server has had the same load before its points
        with stage(f"{server.name}: finding the peak"):
            peak_rps = round(server.generator.peak(min(sweep.duration_ns, _LONGEST_PEAK_NS)), 1)
    rates = rates or _loads(_SHARES_OF_PEAK, peak_rps or 0)
    seconds = len(rates) * (sweep.duration_ns + (sweep.warm_up_ns or 0)) / NS_PER_SECOND
    with stage(f"{server.name}: {_extent(rates)}", seconds) as show:
        for done, rate in enumerate(rates, start=1):
            report.log.point = place = len(report.points)
            point = server.generator.measure(rate, sweep.duration_ns)
            _keep(server, place, point | {"peak_rps": peak_rps}, report)
            show(done / len(rates))
    return rates


def _keep(server: _Server, place: int, point: Fields, report: Report) -> None:
    """A point stands if its server has gone meanwhile, but not if it has shown the server to be unfit."""
    is_fit = True
    try:
        server.check()
    except UnfitError:
        is_fit = False
        raise
    finally:
        if is_fit:
            report.put(place, server.conditions | point)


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
            _keep(server, place, point.fields() | {"peak_rps": round(peaks[server.name], 1)}, report)
            end_turn(server.generator)
            show((turn + 1) / (_ROUNDS * len(points)))
    for server, point in points:
        point.warn_if_behind(server.name)


def _loads(shares: Sequence[float], peak_rps: float) -> list[float]:
    return [float(f"{share * peak_rps:.3g}") for share in shares]


def _extent(rates: Sequence[float]) -> str:
    return " to ".join(f"{rate:,.10g}" for rate in sorted({min(rates), max(rates)})) + " requests/s"
