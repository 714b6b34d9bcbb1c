"""The paper's claims about the secure path alone: its section 5.1 and its three techniques."""

from farseal.figures.series import NotMeasuredError, quantity
from farseal.figures.spread import Spread
from farseal.figures.store import Panels
from farseal.figures.verdict import LEAST_GAIN, Finding, judge
from farseal.figures.wording import microseconds, percent, ratio

_NEGLIGIBLE_SHARE = 0.1


def _mean(panels: Panels, operation: str, engine: str) -> Spread:
    return quantity(panels["latency"], operation, engine, "mean_ns")


def cpu_beats_rnic(panels: Panels, operation: str, engine: str) -> Finding:
    cpu, rnic = (_mean(panels, operation, name) for name in (engine, "rnic"))
    saved = (rnic - cpu) / rnic
    ours = f"{percent(saved)} lower" if saved.median >= 0 else f"{percent((cpu - rnic) / rnic)} higher"
    return Finding(judge(rnic / cpu, above=LEAST_GAIN), ours)


def offload_costs_a_microsecond(panels: Panels) -> Finding:
    gap = _mean(panels, "read", "rnic") - _mean(panels, "read", "none")
    return Finding(judge(gap, above=500, below=2000), microseconds(gap))


def reconfiguring_is_negligible(panels: Panels) -> Finding:
    """An estimate: an offloaded READ, less an unencrypted one and the cipher's time on the CPU."""
    rnic = _mean(panels, "read", "rnic")
    share = (rnic - _mean(panels, "read", "none") - _cipher_time(panels)) / rnic
    return Finding(judge(share, below=_NEGLIGIBLE_SHARE), percent(share))


def _cipher_time(panels: Panels) -> Spread:
    """With the fastest CPU engine, which is the one that the software RNIC runs."""
    engines = [
        name for name in ("vaes", "aesni", "gcrypt") if name in panels["latency"]["repeats"][0]["read"]
    ]
    if not engines:
        raise NotMeasuredError("a CPU engine")
    return quantity(panels["latency"], "read", engines[0], "crypto_ns")


def technique_helps(panels: Panels, without: str, regime: str) -> Finding:
    """`regime` is idle for a technique that is claimed to cut latency, and yield for one that saves work."""
    with_it, without_it = (
        quantity(panels["ablation"], "cases", f"{regime}.{variant}", "value") for variant in ("all", without)
    )
    gain = without_it / with_it if regime == "idle" else with_it / without_it
    return Finding(judge(gain, above=LEAST_GAIN), ratio(gain))
