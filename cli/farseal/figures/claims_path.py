"""The paper's claims about the secure path alone: its section 5.1 and its three techniques."""

from farseal.figures.series import NotMeasuredError, quantity
from farseal.figures.spread import Spread
from farseal.figures.store import Panels
from farseal.figures.verdict import Finding, finding, judge
from farseal.figures.wording import ENGINES, microseconds, percent, rate, ratio

_NEGLIGIBLE_SHARE = 0.1
_SAME_CODE = "the software RNIC is a second core that runs the same cipher code, not a slower ASIC"


def _mean(panels: Panels, operation: str, engine: str) -> Spread:
    return quantity(panels["latency"], operation, engine, "mean_ns")


def cpu_beats_rnic(panels: Panels, operation: str, engine: str) -> Finding:
    cpu, rnic, plain = (_mean(panels, operation, name) for name in (engine, "rnic", "none"))
    saved = (rnic - cpu) / rnic
    return finding(
        judge(saved, above=0),
        f"{percent(saved)} lower" if saved.median >= 0 else f"{percent((cpu - rnic) / rnic)} higher",
        f"Over an unencrypted {operation.upper()} of {microseconds(plain.median)}, {ENGINES[engine]} adds"
        f" {microseconds((cpu - plain).median)} and the RNIC {microseconds((rnic - plain).median)}.",
        if_held="offload does the same cipher work, and adds a configure and a check of the context",
        if_not=f"{_SAME_CODE}, and it seals or opens in the pass that moves the bytes",
    )


def offload_costs_a_microsecond(panels: Panels) -> Finding:
    gap = _mean(panels, "read", "rnic") - _mean(panels, "read", "none")
    return finding(
        judge(gap, above=500, below=2000),
        f"{microseconds(gap.median)} ({gap.low / 1000:.2f} to {gap.high / 1000:.2f})",
        f"Opening a page on the CPU takes {microseconds(_cipher_time(panels).median)}.",
        if_held="the gap is that work and the configure, on the RNIC's core; it says nothing of a real NIC",
        if_not=_SAME_CODE,
    )


def reconfiguring_is_negligible(panels: Panels) -> Finding:
    rnic, cipher = _mean(panels, "read", "rnic"), _cipher_time(panels)
    rest = rnic - _mean(panels, "read", "none") - cipher
    return finding(
        judge(rest / rnic, below=_NEGLIGIBLE_SHARE),
        f"{percent(rest / rnic)} of a READ",
        f"An estimate: an offloaded READ, less an unencrypted one and the {microseconds(cipher.median)} that"
        f" the cipher takes on the CPU, leaves {microseconds(rest.median)}.",
        if_held="a configure is one more ring entry under the same doorbell",
        if_not="the configure and the context's status each cross between two cores' caches",
    )


def _cipher_time(panels: Panels) -> Spread:
    """With the fastest CPU engine, which is the one that the software RNIC runs."""
    engines = [
        name for name in ("vaes", "aesni", "gcrypt") if name in panels["latency"]["repeats"][0]["read"]
    ]
    if not engines:
        raise NotMeasuredError("a CPU engine")
    return quantity(panels["latency"], "read", engines[0], "crypto_ns")


def technique_helps(panels: Panels, without: str, regime: str, if_held: str, if_not: str) -> Finding:
    """`regime` is idle for a technique that is claimed to cut latency, and yield for one that saves work."""
    idle, idle_without, loaded, loaded_without = (
        quantity(panels["ablation"], "cases", f"{case}.{variant}", "value")
        for case in ("idle", "yield")
        for variant in ("all", without)
    )
    gain = idle_without / idle if regime == "idle" else loaded / loaded_without
    return finding(
        judge(gain, above=1),
        f"{ratio(gain)} {'the latency without it' if regime == 'idle' else 'the throughput with it'}",
        f"Without it an idle READ takes {microseconds(idle_without.median)} against"
        f" {microseconds(idle.median)}, and a yielding worker fetches {rate(loaded_without.median)} pages/s"
        f" against {rate(loaded.median)}.",
        if_held,
        if_not,
    )
