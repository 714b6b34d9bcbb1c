"""Sweeps the load on a compute node for each way of paging, or on a server that is already up."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click

from farseal import native
from farseal.command_line.smt_options import SmtOptions
from farseal.errors import FarsealError
from farseal.files.overwrites import File, refuse_overwrites
from farseal.measuring import smt_load
from farseal.measuring.drift import without_drift
from farseal.measuring.faiss_options import DEFAULT_FAISS, FaissOptions
from farseal.measuring.load_options import ECHO
from farseal.measuring.report import Report
from farseal.node import ComputeNode
from farseal.paging import Paging, parse_nic_model
from farseal.units import format_size
from farseal_loadgen import remote, results
from farseal_loadgen.accounting import Fields
from farseal_loadgen.address import UdpAddress
from farseal_loadgen.errors import LoadError
from farseal_loadgen.generator import LoadGenerator, PointOptions
from farseal_loadgen.interval_log import LOG_NAMES
from farseal_loadgen.progress import stage
from farseal_loadgen.schedule import NS_PER_SECOND
from farseal_loadgen.turns import end_turn, in_turns
from farseal_loadgen.workloads import WORKLOADS, EchoWorkload, KeyedWorkload, Workload
from farseal_loadgen.zipf import ZipfWorkload

_SHARES_OF_PEAK = (0.15, 0.3, 0.45, 0.6, 0.75, 0.9, 1.1)
# An interleaved sweep's loads are close together, since a slower server's knee may lie anywhere among them.
_SHARES_OF_HIGHEST_PEAK = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.85, 1, 1.2)
_LONGEST_PEAK_NS = 3 * NS_PER_SECOND
_ROUNDS = 5  # of an interleaved sweep, each of which visits every point
_PEAK_ROUNDS = 15
_MEMNODE_HEADROOM_BYTES = 256 << 20

# FAISS's expected answers come from the faiss-reference program, which farseal_loadgen cannot locate itself.
WORKLOADS["faiss"] = DEFAULT_FAISS.workload


@dataclasses.dataclass(frozen=True)
class Remote:
    address: UdpAddress
    pcap: Path | None = None
    configure_nic: bool = False
    smt: SmtOptions | None = None  # for an smt:// address
    threads: int | None = None  # None means as the free cores allow


@dataclasses.dataclass(frozen=True)
class Sweep:
    app: str
    host: str | None
    size_bytes: int
    pagings: Sequence[Paging]  # empty when `remote` is set
    rates_rps: Sequence[float] | None  # None means shares of each server's own peak
    duration_ns: int
    seed: int
    out: Path
    faiss: FaissOptions = DEFAULT_FAISS
    warm_up_ns: int | None = None
    zipf_theta: float | None = None  # None means uniform keys
    remote: Remote | None = None
    accelerator: str | None = None  # None means KVM where it works
    # If set, all nodes run at once and take turns at the same loads, so a slow period affects every point.
    interleaved: bool = False


@dataclasses.dataclass(frozen=True)
class _Server:
    name: str
    generator: LoadGenerator
    conditions: Fields
    check: Callable[[], None]  # raises if the server has gone


@dataclasses.dataclass(frozen=True)
class _ServerFacts:
    """Fields of a point that only the server's own launcher knows."""

    host: str | None = None
    fetch: str | None = None
    crypto: str | None = None
    cipher: str | None = None
    prefetch: str | None = None
    eviction: str | None = None
    workers: int | None = None
    accelerator: str | None = None
    fabric: str | None = None
    replicas: int | None = None
    rnic: str | None = None
    rnic_threads: int | None = None
    link_delay_us: float | None = None
    nic_model: str | None = None  # its label
    nic_offload_us: float | None = None
    nic_pcie_us: float | None = None
    nic_gbit_per_s: float | None = None
    local_bytes: int | None = None
    guest_ram_bytes: int | None = None


def application_node(
    app: str,
    host: str,
    size_bytes: int,
    seed: int,
    paging: Paging,
    faiss: FaissOptions = DEFAULT_FAISS,
    accelerator: str | None = None,
) -> ComputeNode:
    """A node that runs one of the applications, on a memory node that fits its data."""
    argv = [str(native.app_path(app, host)), "--size", str(size_bytes), "--seed", str(seed)]
    if paging.memnode_bytes is None:
        paging = paging.replaced(memnode_bytes=2 * size_bytes + _MEMNODE_HEADROOM_BYTES)
    if app == "faiss":
        return faiss.node(host, size_bytes, seed, paging, accelerator)
    return ComputeNode(host, argv, paging, pin=True, accelerator=accelerator)


@contextmanager
def remote_generator(url: str, app: str, size_bytes: int, seed: int) -> Iterator[LoadGenerator]:
    """A generator for the server at a udp:// address, which must hold that application's data."""
    with load_errors_reported():
        address = UdpAddress.parse(url)
        workload = EchoWorkload() if app == ECHO else WORKLOADS[app](size_bytes, seed)
        with remote.connect(native.library(), address, app, workload, seed) as generator:
            yield generator


@contextmanager
def load_errors_reported() -> Iterator[None]:
    try:
        yield
    except LoadError as error:
        raise FarsealError(str(error)) from error


def run_sweep(sweep: Sweep) -> None:
    """Writes the results and prints the table. A sweep that stops early still reports its finished points."""
    if sweep.zipf_theta and sweep.app in (ECHO, "faiss"):
        raise click.UsageError(f"--keys zipf is for array and rocksdb; {sweep.app} has no keys")
    paths = [sweep.out / name for name in results.FILE_NAMES + LOG_NAMES]
    refuse_overwrites(File(f"the result {path}", path) for path in paths)
    report = Report(sweep.out)
    with load_errors_reported():
        results.prepare_folder(sweep.out)
        workload = _workload(sweep)
        try:
            if sweep.remote:
                _sweep_remote(sweep, sweep.remote, workload, report)
            elif sweep.interleaved:
                with ExitStack() as nodes:
                    servers = [
                        nodes.enter_context(_node(sweep, each, workload, report)) for each in sweep.pagings
                    ]
                    _measure_in_turns(sweep, servers, report)
            else:
                for paging in sweep.pagings:
                    with _node(sweep, paging, workload, report) as server:
                        _measure_points(sweep, server, report)
            report.complete = True
        finally:
            report.finish()
    if report.wrong_replies:
        raise FarsealError(f"{report.wrong_replies:,} replies had the wrong content, warm-ups included")


def _workload(sweep: Sweep) -> Workload:
    if sweep.app == ECHO:
        return EchoWorkload()
    if sweep.app == "faiss":
        with stage("finding the right answers in an all-local run"):
            return sweep.faiss.workload(sweep.size_bytes, sweep.seed)
    workload = WORKLOADS[sweep.app](sweep.size_bytes, sweep.seed)
    if sweep.zipf_theta and isinstance(workload, KeyedWorkload):
        return ZipfWorkload(workload, sweep.zipf_theta)
    return workload


@contextmanager
def _node(sweep: Sweep, paging: Paging, workload: Workload, report: Report) -> Iterator[_Server]:
    assert sweep.host
    with application_node(
        sweep.app, sweep.host, sweep.size_bytes, sweep.seed, paging, sweep.faiss, sweep.accelerator
    ) as node:
        name = f"{paging.fetch}, {paging.crypto}"
        with stage(f"{name}: loading {format_size(sweep.size_bytes)} of data") as show:
            node.wait_until_serving(lambda: show(node.held_bytes() / workload.data_bytes))

        options = PointOptions(sweep.warm_up_ns, report.log)
        generator = LoadGenerator(native.library(), node, workload, sweep.seed, options)
        with stage(f"{name}: warming up"):
            generator.warm_up(paging.local_bytes)
        nic = parse_nic_model(paging.nic_model)
        facts = _ServerFacts(
            host=sweep.host,
            fetch=paging.fetch,
            crypto=node.crypto,
            cipher=paging.cipher,
            prefetch=paging.prefetch,
            eviction=paging.eviction,
            workers=paging.workers,
            accelerator=node.accelerator,
            fabric=paging.fabric,
            replicas=paging.replicas,
            rnic="mlx5" if node.counters()["nic_sealed_pages"] else "software",
            rnic_threads=node.rnic_threads,
            link_delay_us=paging.link_delay_ns / 1000,
            nic_model=nic.describe() if any(nic) else None,
            nic_offload_us=nic.offload_ns / 1000,
            nic_pcie_us=nic.pcie_ns / 1000,
            nic_gbit_per_s=nic.megabits_per_second / 1000,
            local_bytes=paging.local_bytes,
            guest_ram_bytes=node.ram_bytes,
        )
        yield _Server(name, generator, _conditions(sweep, workload, facts), node.check_alive)


def _sweep_remote(sweep: Sweep, server: Remote, workload: Workload, report: Report) -> None:
    options = PointOptions(sweep.warm_up_ns, report.log)
    conditions = _conditions(sweep, workload, _ServerFacts())
    load = (server.address, sweep.app, workload, sweep.seed, options)
    with (
        smt_load.connect(server.smt, *load)
        if server.smt
        else remote.connect(native.library(), *load, server.pcap, server.configure_nic, server.threads)
    ) as generator:
        measured = _Server(str(server.address), generator, conditions, generator.check_still_there)
        _measure_points(sweep, measured, report)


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
    report.wrong_replies += server.generator.wrong_replies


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
    report.wrong_replies += sum(server.generator.wrong_replies for server in servers)


def _loads(shares: Sequence[float], peak_rps: float) -> list[float]:
    return [float(f"{share * peak_rps:.3g}") for share in shares]


def _extent(rates: Sequence[float]) -> str:
    return " to ".join(f"{rate:,.10g}" for rate in sorted({min(rates), max(rates)})) + " requests/s"


def _conditions(sweep: Sweep, workload: Workload, facts: _ServerFacts) -> Fields:
    return {
        "app": sweep.app,
        **dataclasses.asdict(facts),
        "target": str(sweep.remote.address) if sweep.remote else None,
        "data_bytes": workload.data_bytes or None,
        "keys": f"zipf:{sweep.zipf_theta:g}" if sweep.zipf_theta else "uniform",
        "seed": sweep.seed,
    }
