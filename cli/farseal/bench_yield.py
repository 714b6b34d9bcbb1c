"""How much yielding gains over busy-waiting: the peak throughput of `array`, at two link delays."""

import statistics
import time
from contextlib import ExitStack

from farseal import machine, native
from farseal.bench_native import Cases
from farseal.errors import FarsealError
from farseal.paging import Paging
from farseal.sweeping import application_node, load_errors_reported
from farseal_loadgen.generator import LoadGenerator
from farseal_loadgen.workloads import ArrayWorkload

_DATA_BYTES = 160 << 20
_LOCAL_BYTES = _DATA_BYTES // 5
_LINK_DELAYS_NS = {"3us": 3_300, "25us": 25_000}
_REPEATS = 9
_REPEAT_NS = 400_000_000
_SEED = 1


def run() -> Cases:
    with load_errors_reported(), ExitStack() as nodes:
        generators = {
            f"{fetch}.{delay}": _start(nodes, fetch, delay_ns)
            for delay, delay_ns in _LINK_DELAYS_NS.items()
            for fetch in ("busy", "yield")
        }
        # The nodes take turns, so that a slow spell of the machine falls on all of them. An idle one sleeps.
        rounds = [{case: _take_turn(load) for case, load in generators.items()} for _ in range(_REPEATS)]
    if wrong := sum(load.wrong_replies for load in generators.values()):
        raise FarsealError(f"{wrong:,} replies had the wrong content")
    return {
        case: {"value": round(statistics.median(rates[case] for rates in rounds)), "unit": "rps"}
        for case in generators
    }


def _take_turn(load: LoadGenerator) -> float:
    time.sleep(0.06)  # the last node spins on the same core for 50 ms before it sleeps
    return load.peak(_REPEAT_NS)


def _start(nodes: ExitStack, fetch: str, link_delay_ns: int) -> LoadGenerator:
    engine = machine.fastest_cpu_engine()
    paging = Paging(local_bytes=_LOCAL_BYTES, fetch=fetch, crypto=engine, link_delay_ns=link_delay_ns)
    node = nodes.enter_context(application_node("array", "linux", _DATA_BYTES, _SEED, paging))
    node.wait_until_serving()
    generator = LoadGenerator(native.library(), node, ArrayWorkload(_DATA_BYTES, _SEED), _SEED)
    generator.warm_up(_LOCAL_BYTES)
    return generator
