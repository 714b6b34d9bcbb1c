"""The costs that the virtual-time model needs, and how well it predicts `bench path` from this machine's."""

import contextlib
import statistics

from farseal import machine, native
from farseal.benchmarks import programs
from farseal.benchmarks.programs import QUICK, Cases
from farseal.figures.model import costs, node
from farseal.figures.model.systems import UNITHREADS
from farseal.figures.profiles import SEED
from farseal.measuring.applications import application_node
from farseal.measuring.faiss_options import FaissOptions
from farseal.measuring.subject import load_errors_reported
from farseal.page import PAGE_BYTES, SEALED_BYTES
from farseal.paging import Paging
from farseal.units import MIB
from farseal_loadgen.generator import LoadGenerator
from farseal_loadgen.workloads import RocksDbWorkload, Workload

_ROUNDS = 1 if QUICK else 9
_PATH_PAGES = 32768  # as in bench/explicit/path.cc
_DATA_BYTES = (8 if QUICK else 128) * MIB
_PEAK_NS = 100_000_000
_SCAN_RECORDS = 100
_FAISS_LISTS = 64  # few, so that nearly all of a query is the scan of its list


def _values(name: str) -> dict[str, float]:
    """One round only, so that costs and peaks are from the same seconds."""
    cases = programs.run(name, is_quick=True)["cases"]
    return {case: float(result["value"]) for case, result in cases.items()}


def steps_from(timed: costs.Steps) -> dict[str, float]:
    """Splits the times of bench-model, some of which include others, into the model's steps."""
    same = ("clock", "trap", "evict", "poll", "completion", "dispatch")
    steps = {name: ns for name, ns in timed.items() if name in same or name.startswith("cipher.")} | {
        "fetch": timed["miss.busy"] - timed["evict.no_accessed_bits"],
        "resume": timed["miss.yield"] - timed["miss.busy"],
        "post": timed["post.plain"],
        "chained": timed["post.offloaded"] - timed["post.plain"],
        "first_touch": timed["use.offloaded"],
        "pull": timed["use.plain"] - timed[f"cipher.{machine.fastest_cpu_engine()}"],
    }
    return {name: max(ns, 0) for name, ns in steps.items()}


def predict_pps(timed: costs.Steps, case: str) -> float:
    """The software RNIC moves one page at a time, so the model takes its time for each as the line's."""
    policy, engine = case.split(".")
    cpu = machine.fastest_cpu_engine()
    kind = "plain" if engine == cpu else "offloaded"
    gap_ns = timed[f"rnic.gap.{kind}"]
    steps = steps_from(timed) | {"trap": 0, "evict": timed["evict.no_accessed_bits"]}
    inputs: node.Inputs = {
        **costs.charges(steps, engine),
        "cipher": costs.cipher_ns(steps, cpu),
        "megabits": round(SEALED_BYTES * 8000 / gap_ns),
        "link_delay": round(max(timed[f"rnic.flight.{kind}"] - gap_ns, 0)),
        "pages": _PATH_PAGES,
        "local_pages": _PATH_PAGES // 5,
        "accessed_bits": 0,
        "policy": policy,
        "crypto": engine,
    }
    with node.start(inputs) as server:
        return 1e9 / server.fetch_ns(SEED, UNITHREADS, 50_000)


def _local_request_ns(app: str, faiss: FaissOptions, *workloads: Workload) -> list[float]:
    paging = Paging(2 * _DATA_BYTES + 256 * MIB, "busy", "none", prefetch="none")
    with application_node(app, "linux", _DATA_BYTES, SEED, paging, faiss) as server:
        server.wait_until_serving()
        generators = [LoadGenerator(native.library(), server, workload, SEED) for workload in workloads]
        return [1e9 / max(generator.peak(_PEAK_NS) for _ in range(_ROUNDS)) for generator in generators]


def _application_steps(serving_ns: float) -> dict[str, float]:
    """From the peaks with all data local, less the time that it takes to serve any request."""
    faiss = FaissOptions(lists=_FAISS_LISTS)
    steps: dict[str, float] = {}
    with contextlib.suppress(native.FeatureOffError):
        mixes = (RocksDbWorkload(_DATA_BYTES, SEED, share, _SCAN_RECORDS) for share in (0, 1))
        get_ns, scan_ns = _local_request_ns("rocksdb", faiss, *mixes)
        steps |= {"rocksdb.request": get_ns - serving_ns, "rocksdb.item": (scan_ns - get_ns) / _SCAN_RECORDS}
        (query_ns,) = _local_request_ns("faiss", faiss, faiss.workload(_DATA_BYTES, SEED))
        steps["faiss.item"] = (query_ns - serving_ns) / (_DATA_BYTES / _FAISS_LISTS / PAGE_BYTES)
    return steps


def run() -> Cases:
    rounds = [(_values("model"), _values("path")) for _ in range(_ROUNDS)]
    timed, measured = (
        {name: statistics.median(values[name] for values in part) for name in part[0]}
        for part in zip(*rounds, strict=True)
    )
    steps = steps_from(timed)
    with load_errors_reported():
        steps |= _application_steps(steps["dispatch"] + steps["resume"])
    cases: Cases = {
        name: {"value": round(ns), "unit": "MHz" if name == "clock" else "ns"} for name, ns in steps.items()
    }
    for case, pps in measured.items():
        if not case.startswith("idle."):
            cases[f"{case}.measured"] = {"value": round(pps), "unit": "pps"}
            cases[f"{case}.modelled"] = {"value": round(predict_pps(timed, case)), "unit": "pps"}
    return cases
