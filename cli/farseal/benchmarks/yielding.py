"""What yielding gains over busy-waiting, and what it costs where there is no wait to hide."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from farseal import machine, native
from farseal.benchmarks.programs import QUICK, Cases
from farseal.errors import FarsealError
from farseal.measuring.applications import application_node
from farseal.measuring.drift import without_drift
from farseal.measuring.subject import load_errors_reported
from farseal.paging import Paging
from farseal_loadgen.generator import LoadGenerator
from farseal_loadgen.turns import end_turn, in_turns
from farseal_loadgen.workloads import WORKLOADS

_LINUX_DATA_BYTES = 160 << 20
_LINUX_DELAYS_NS = {"3us": 3_300, "25us": 25_000}
_GUEST_DATA_BYTES = 70 << 20  # an emulated guest takes seconds to load more
_GUEST_DELAYS_NS = {"0us": 0, "25us": 25_000}
_IDLE_RPS = 1000
_ROUNDS = 1 if QUICK else 9
_TURN_NS = 300_000_000
_SEED = 1


def run() -> Cases:
    engine = machine.fastest_cpu_engine()
    with _servers("array", "linux", _LINUX_DATA_BYTES, engine, _LINUX_DELAYS_NS) as servers:
        cases = _peaks(servers, "")
    with _servers("rocksdb", "unikernel", _GUEST_DATA_BYTES, "rnic", _GUEST_DELAYS_NS) as servers:
        undelayed = {case: load for case, load in servers.items() if case.endswith(".0us")}
        return cases | _peaks(servers, "unikernel.") | _idle_medians(undelayed, "unikernel.idle.")


def _peaks(servers: Mapping[str, LoadGenerator], prefix: str) -> Cases:
    rates = without_drift(in_turns(servers, lambda load: load.peak(_TURN_NS), _ROUNDS))
    return {prefix + case: {"value": round(rate), "unit": "rps"} for case, rate in rates.items()}


def _idle_medians(servers: Mapping[str, LoadGenerator], prefix: str) -> Cases:
    medians = without_drift(
        in_turns(servers, lambda load: load.measure(_IDLE_RPS, _TURN_NS)["p50_us"], _ROUNDS)
    )
    return {prefix + case: {"value": round(median, 1), "unit": "us"} for case, median in medians.items()}


@contextmanager
def _servers(
    app: str, host: str, data_bytes: int, crypto: str, delays_ns: Mapping[str, int]
) -> Iterator[dict[str, LoadGenerator]]:
    """Starts a server, with a fifth of its data local, for each wait policy and link delay. Yields a load
    generator for each server."""
    servers = {}
    with load_errors_reported(), ExitStack() as nodes:
        for delay, delay_ns in delays_ns.items():
            for fetch in ("busy", "yield"):
                paging = Paging(data_bytes // 5, fetch, crypto, link_delay_ns=delay_ns)
                node = nodes.enter_context(application_node(app, host, data_bytes, _SEED, paging))
                node.wait_until_serving()
                load = LoadGenerator(native.library(), node, WORKLOADS[app](data_bytes, _SEED), _SEED)
                load.warm_up(paging.local_bytes)
                end_turn(load)
                servers[f"{fetch}.{delay}"] = load
        yield servers
    if wrong := sum(load.wrong_replies for load in servers.values()):
        raise FarsealError(f"{wrong:,} replies had the wrong content")
