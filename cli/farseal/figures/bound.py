"""The P99.9 bound under which throughput counts as achieved."""

import itertools
import math
from dataclasses import dataclass

from farseal.figures import series, wording
from farseal.figures.profiles import CONTROL, program_of
from farseal.figures.store import Panels

PAPER_BOUND_US = 100


@dataclass(frozen=True)
class Bound:
    us: float
    noise_us: float | None  # None without a control


def choose_bound(panels: Panels) -> Bound:
    """The paper's, unless the control fails it in over a quarter of its points. Then the next 1, 2 or 5."""
    tails = sorted(
        point["p999_us"]
        for panel in (panels[name] for name in ("array", "explicit") if name in panels)
        if CONTROL in series.curves(panel)
        for control in series.repeats_at(panel, CONTROL)
        for point in control["points"]
        # Nearer its peak, the control's tail is queueing and not noise.
        if point["offered_rps"] <= control["peak_rps"] / 2 and point["p999_us"] is not None
    )
    if not tails:
        return Bound(PAPER_BOUND_US, None)
    noise = tails[math.ceil(0.75 * len(tails)) - 1]
    return Bound(round_up_bound(noise), noise)


def round_up_bound(least_us: float) -> int:
    """The paper's bound, or the next 1, 2 or 5 times a power of ten."""
    steps = (PAPER_BOUND_US * digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
    return int(next(step for step in steps if step >= least_us))


def explain_bounds(panels: Panels) -> list[str]:
    """A sentence for each panel whose bound is not the paper's, or one that says that all are."""
    bounded = {name: panel for name, panel in panels.items() if "bound_us" in panel}
    noise_us = choose_bound(panels).noise_us
    sentences = []
    for name, panel in bounded.items():
        if panel["bound_us"] == PAPER_BOUND_US:
            continue
        floors = ((noise_us, "with all data local"), (panel.get("floor_us"), "at half of the peak"))
        causes = " and ".join(f"{us:,.0f} µs {where}" for us, where in floors if us is not None)
        sentences.append(
            f"For *{wording.PROGRAMS[program_of(name)]}* the P99.9 bound is {panel['bound_us']:,.0f} µs and"
            f" not the paper's {PAPER_BOUND_US}{f', since P99.9 here is already {causes}' if causes else ''}."
        )
    return sentences or ([f"The P99.9 bound is the paper's {PAPER_BOUND_US} µs."] if bounded else [])
