"""Starts a compute node for each way of paging, and sweeps the load on it."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from farseal import machine, native
from farseal.errors import FarsealError
from farseal.faiss_options import DEFAULT_FAISS, FaissOptions
from farseal.node import ComputeNode
from farseal.paging import Paging
from farseal.units import format_size
from farseal_loadgen import results
from farseal_loadgen.accounting import Fields
from farseal_loadgen.generator import MAX_REQUESTS_PER_RUN, LoadGenerator, warm_up_ns
from farseal_loadgen.loop import LoadError
from farseal_loadgen.progress import stage
from farseal_loadgen.schedule import NS_PER_SECOND
from farseal_loadgen.table import format_table
from farseal_loadgen.workloads import WORKLOADS, Workload

_SHARES_OF_PEAK = (0.15, 0.3, 0.45, 0.6, 0.75, 0.9, 1.1)
_MEMNODE_HEADROOM_BYTES = 256 << 20

# Its answers come from running a program, which the load generator cannot find by itself.
WORKLOADS["faiss"] = DEFAULT_FAISS.workload


@dataclasses.dataclass(frozen=True)
class Sweep:
    app: str
    host: str
    size_bytes: int
    pagings: Sequence[Paging]
    rates_rps: Sequence[float] | None  # None means shares of each node's own peak
    duration_ns: int
    seed: int
    out: Path
    faiss: FaissOptions = DEFAULT_FAISS


def application_node(
    app: str, host: str, size_bytes: int, seed: int, paging: Paging, faiss: FaissOptions = DEFAULT_FAISS
) -> ComputeNode:
    """A node that runs one of the applications, on a memory node that fits its data."""
    argv = [str(native.app_path(app, host)), "--size", str(size_bytes), "--seed", str(seed)]
    if paging.memnode_bytes is None:
        paging = dataclasses.replace(paging, memnode_bytes=2 * size_bytes + _MEMNODE_HEADROOM_BYTES)
    if app == "faiss":
        return faiss.node(host, size_bytes, seed, paging)
    return ComputeNode(host, argv, paging, pin=True)


@contextmanager
def load_errors_reported() -> Iterator[None]:
    try:
        yield
    except LoadError as error:
        raise FarsealError(str(error)) from error


def run_sweep(sweep: Sweep) -> None:
    """Writes the results and prints the table, with whatever points were finished if it has to stop."""
    for rate in sweep.rates_rps or ():
        if _is_too_long(rate, sweep.duration_ns):
            raise click.UsageError(_too_long_message(rate))
    report = _Report(sweep.out)
    with load_errors_reported():
        results.prepare_folder(sweep.out)
        try:
            for paging in sweep.pagings:
                _sweep_node(sweep, paging, report)
            report.complete = True
        finally:
            report.finish()
    if report.wrong_replies:
        raise FarsealError(f"{report.wrong_replies:,} replies had the wrong content, warm-ups included")


class _Report:
    def __init__(self, folder: Path) -> None:
        self.complete = False
        self.wrong_replies = 0
        self._folder = folder
        self._machine = machine.describe()
        self._points: list[Fields] = []

    def add(self, point: Fields) -> None:
        self._points.append(point)
        results.write_data(self._folder, self._machine, self._points, complete=False)

    def finish(self) -> None:
        if not self._points:
            return
        results.write_data(self._folder, self._machine, self._points, complete=self.complete)
        results.write_plot(self._folder, self._points)
        click.echo(format_table(self._points))
        what = "Results" if self.complete else "The finished points"
        click.echo(f"\n{what} are in {self._folder}: {', '.join(results.FILE_NAMES)}")


def _sweep_node(sweep: Sweep, paging: Paging, report: _Report) -> None:
    if sweep.app == "faiss":
        with stage("finding the right answers in an all-local run"):
            workload: Workload = sweep.faiss.workload(sweep.size_bytes, sweep.seed)
    else:
        workload = WORKLOADS[sweep.app](sweep.size_bytes, sweep.seed)
    with application_node(sweep.app, sweep.host, sweep.size_bytes, sweep.seed, paging, sweep.faiss) as node:
        name = f"{paging.fetch}, {paging.crypto}"
        with stage(f"{name}: loading {format_size(sweep.size_bytes)} of data") as show:
            node.wait_until_serving(lambda: show(_held_bytes(node) / workload.data_bytes))

        generator = LoadGenerator(native.library(), node, workload, sweep.seed)
        with stage(f"{name}: warming up"):
            generator.warm_up(paging.local_bytes)
            peak_rps = None if sweep.rates_rps else generator.peak(min(sweep.duration_ns, 3 * NS_PER_SECOND))
        rates = sweep.rates_rps or _rates_around(peak_rps or 0, sweep.duration_ns)

        conditions = {
            "accelerator": node.accelerator,
            "fabric": "shm",
            "rnic": "software",
            "link_delay_us": paging.link_delay_ns / 1000,
            "data_bytes": workload.data_bytes,
            "local_bytes": paging.local_bytes,
            "guest_ram_bytes": node.ram_bytes,
            "peak_rps": peak_rps and round(peak_rps, 1),
            "seed": sweep.seed,
        }
        curve = {"app": sweep.app, "host": sweep.host, "fetch": paging.fetch, "crypto": node.crypto}
        with stage(f"{name}: {min(rates):,.10g} to {max(rates):,.10g} requests/s") as show:
            for done, rate in enumerate(rates, start=1):
                report.add(curve | generator.measure(rate, sweep.duration_ns) | conditions)
                show(done / len(rates))
        report.wrong_replies += generator.wrong_replies


def _held_bytes(node: ComputeNode) -> int:
    counters = node.counters()
    return counters["local_bytes"] + counters["remote_bytes"]


def _rates_around(peak_rps: float, duration_ns: int) -> list[float]:
    rates = [float(f"{share * peak_rps:.3g}") for share in _SHARES_OF_PEAK]
    if _is_too_long(rates[-1], duration_ns):
        raise FarsealError(_too_long_message(rates[-1]))
    return rates


def _is_too_long(rate_rps: float, duration_ns: int) -> bool:
    return rate_rps * (duration_ns + warm_up_ns(duration_ns)) / NS_PER_SECOND > MAX_REQUESTS_PER_RUN


def _too_long_message(rate_rps: float) -> str:
    return (
        f"a point at {rate_rps:,.0f} requests/s would need more than {MAX_REQUESTS_PER_RUN:,} requests;"
        " shorten --duration or lower --rates"
    )
