"""The P99.9 bound under which throughput counts as achieved."""

import itertools
import math
from dataclasses import dataclass

from farseal.figures import series
from farseal.figures.profiles import CONTROL
from farseal.figures.store import Panels

PAPER_BOUND_US = 100


@dataclass(frozen=True)
class Bound:
    us: float
    noise_us: float | None  # None without a control

    def explain(self) -> str:
        if self.noise_us is None:
            return f"The P99.9 bound is the paper's {self.us:,.0f} µs. There was no all-local control."
        noise = f"with all data local, three points in four had a P99.9 of {self.noise_us:,.0f} µs or less"
        if self.us == PAPER_BOUND_US:
            return f"The P99.9 bound is the paper's {self.us:,.0f} µs: {noise}."
        return (
            f"The P99.9 bound is {self.us:,.0f} µs, since this machine's own noise exceeds the paper's"
            f" {PAPER_BOUND_US} µs: {noise}."
        )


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
    steps = (PAPER_BOUND_US * digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
    return Bound(next(step for step in steps if step >= noise), noise)
