"""Whether a run's data can carry a plot. If it cannot, the plot is left out and the page gives the reason."""

from farseal.figures import series
from farseal.figures.store import Record

_WIDEST_SPREAD = 0.5  # as a share of the median


def why_no_tails(panel: Record) -> str | None:
    points = [point for curve in series.curves(panel) for point in series.latencies(panel, curve, "p999_us")]
    return "each of its points has too few samples" if all(point.few_samples for point in points) else None


def why_no_achievable(panel: Record) -> str | None:
    spreads = [point.y for curve in series.curves(panel) for point in series.achievable(panel, curve)]
    loose = sum(spread.high - spread.low >= _WIDEST_SPREAD * spread.median for spread in spreads)
    if 2 * loose <= len(spreads):
        return None
    return (
        f"at {loose} of its {len(spreads)} points no load met the bound, or the repeats differ by half"
        " of their median or more"
    )
