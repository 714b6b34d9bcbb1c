"""One repeat of any panel, in virtual time. Repeats differ only in their seeds."""

import dataclasses
import itertools

from farseal.figures.model import costs, limits, node
from farseal.figures.model.systems import UNITHREADS, Testbed
from farseal.figures.profiles import CONTROL, CURVES, ENGINES, Settings, program_of
from farseal.figures.store import Record
from farseal.page import PAGE_BYTES

_REQUESTS = {"array": 20_000, "explicit": 20_000, "rocksdb": 20_000, "faiss": 2_000}  # in each point
_REQUESTS_IN_A_SEARCH = 10_000
_HALVINGS = 7
_FURTHEST_PAST_PEAK = 1.12
_LEAST_STEP = 1.02
_IDLE_TRANSFERS = 10_000  # they all take the same time, so one stands for them
_WITHOUT = {
    "all": (),
    "no_batching": ("batching",),
    "no_unsignaled": ("unsignaled",),
    "no_pool": ("pooling",),
    "none_of_them": ("batching", "unsignaled", "pooling"),
}


def model_repeat(name: str, settings: Settings, panel: Record) -> Record:
    testbed = Testbed.of(settings)
    # Each point has a seed of its own from here on, which all curves share.
    seed = 1000 * (100 * settings.seed + len(panel["repeats"]))
    if name in limits.PANELS:
        return limits.PANELS[name](testbed, seed)
    if name == "latency":
        return _latency(testbed)
    if name == "ablation":
        return _ablation(testbed, seed)
    program = program_of(name)
    panel["experiment"] = {
        "data_bytes": testbed.pages * PAGE_BYTES,
        "local_bytes": testbed.local_pages(program) * PAGE_BYTES,
    }
    if name == program:
        return _loads(testbed, seed, program, panel)
    return _achievable(testbed, seed, program, settings.profile.local_shares, panel["bound_us"])


def _latency(testbed: Testbed) -> Record:
    repeat: Record = {"read": {}, "write": {}}
    for engine in ENGINES:
        crypto_ns = costs.cipher_ns(testbed.steps, engine)
        with node.start(testbed.server("array", f"busy.{engine}")) as server:
            for operation, engines in repeat.items():
                ns = server.transfer_ns(operation == "write")
                engines[engine] = dict.fromkeys(("mean_ns", "p50_ns", "p99_ns", "p999_ns"), ns) | {
                    "crypto_ns": crypto_ns,
                    "transfer_ns": ns - crypto_ns,
                    "samples": _IDLE_TRANSFERS,
                }
    return repeat


def _ablation(testbed: Testbed, seed: int) -> Record:
    one_worker = dataclasses.replace(testbed, workers=1).server("explicit", "yield.rnic")
    cases = {}
    for variant, without in _WITHOUT.items():
        with node.start({**one_worker, **dict.fromkeys(without, 0)}) as server:
            idle_ns, loaded_ns = (
                server.fetch_ns(seed, 1, 5_000),
                server.fetch_ns(seed + 1, UNITHREADS, 50_000),
            )
        cases[f"idle.{variant}"] = {"value": round(idle_ns, 1), "unit": "ns"}
        cases[f"yield.{variant}"] = {"value": round(1e9 / loaded_ns, 1), "unit": "pps"}
    return {"cases": cases}


def _choose_rates(peaks_rps: list[float]) -> list[float]:
    """Dense at each curve's knee, where the ratio of two tails changes fastest."""
    wanted = [share * peak for share in (0.9, 0.97, 1.05) for peak in peaks_rps]
    wanted += [share * min(peaks_rps) for share in (0.25, 0.5, 0.75)] + [0.75 * max(peaks_rps)]
    rates: list[float] = []
    for rate in sorted(wanted, reverse=True):
        if not rates or rate * _LEAST_STEP <= rates[-1]:
            rates.append(rate)
    return sorted(float(f"{rate:.3g}") for rate in rates)


def _loads(testbed: Testbed, seed: int, program: str, panel: Record) -> Record:
    requests = _REQUESTS[program]

    def peak_rps(curve: str) -> float:
        with node.start(testbed.server(program, curve)) as server:
            return server.peak_rps(seed, 5 * requests)

    def measure(curve: str) -> Record:
        rates = itertools.takewhile(lambda rate: rate <= panel["highest_rps"][curve], panel["rates_rps"])
        with node.start(testbed.server(program, curve)) as server:
            return {
                "peak_rps": server.peak_rps(seed, 2 * requests),
                "points": [
                    _point(server, seed + place, rate, requests) for place, rate in enumerate(rates, 1)
                ],
            }

    if "rates_rps" not in panel:
        peaks = node.on_every_core(peak_rps, CURVES[program])
        panel["rates_rps"] = _choose_rates([peak for curve, peak in peaks.items() if curve != CONTROL])
        panel["highest_rps"] = {curve: round(_FURTHEST_PAST_PEAK * peak, 1) for curve, peak in peaks.items()}
    return node.on_every_core(measure, CURVES[program])


def _point(server: node.Node, seed: int, rate_rps: float, requests: int) -> Record:
    counts = server.load(seed, rate_rps, requests)
    return {
        "offered_rps": rate_rps,
        "achieved_rps": node.rate_rps(counts),
        "p50_us": counts["p50_ns"] / 1000,
        "p999_us": counts["p999_ns"] / 1000,
        "samples": counts["samples"],
        "unanswered": 0,
        "fetches_per_request": round(counts["fetches"] / requests, 3),
    }


def _achievable(
    testbed: Testbed, seed: int, program: str, shares: tuple[float, ...], bound_us: float
) -> Record:
    def search(job: tuple[str, float]) -> Record:
        with node.start(testbed.server(program, *job)) as server:
            peak = server.peak_rps(seed, _REQUESTS_IN_A_SEARCH)
            found: Record = {"peak_rps": peak, "achievable_rps": None, "samples": 0, "tried": []}
            low, high = 0.0, peak  # a run this short can stay under the bound a little past the peak
            for step in range(1, _HALVINGS + 1):
                point = _point(server, seed + step, round((low + high) / 2, 1), _REQUESTS_IN_A_SEARCH)
                found["tried"].append([point["offered_rps"], point["p999_us"]])
                if point["p999_us"] < bound_us:
                    low = point["offered_rps"]
                    found |= {"achievable_rps": low, "samples": point["samples"]}
                else:
                    high = point["offered_rps"]
        return {"local_share": job[1], **found}

    curves = [curve for curve in CURVES[program] if curve != CONTROL]
    searches = node.on_every_core(search, itertools.product(curves, shares))
    return {curve: [searches[curve, share] for share in shares] for curve in curves}
