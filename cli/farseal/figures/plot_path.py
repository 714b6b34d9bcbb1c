"""The bar charts: Figure 4 and the ablation."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from farseal.figures import wording
from farseal.figures.profiles import ENGINES, VARIANTS
from farseal.figures.series import quantity, repeats_at
from farseal.figures.spread import Spread
from farseal.figures.store import Panels, Record
from farseal_loadgen.samples import too_few_samples

_TRANSFER, _CRYPTO, _P99, _P999, _WITHOUT = "#0072b2", "#e69f00", "#56b4e9", "#009e73", "#999999"
_WIDEST_LINEAR_RANGE = 20
_VARIANT_LABELS = ("All three", "No\nbatching", "Signaled\nconfigure", "No\npool", "None of\nthem")


def draw_breakdown(figure: Figure, _run: Record, panels: Panels) -> None:
    panel = panels["latency"]
    figure.set_size_inches(7.2, 5)
    grid = figure.subplots(2, 2, sharey="row")
    legend = [
        Patch(color=_TRANSFER, label="Transfer (with the RNIC's crypto)"),
        Patch(facecolor=_CRYPTO, hatch="////", label="AES-XTS and CRC64 on the CPU"),
        Patch(color=_P99, label="P99"),
        Patch(color=_P999, label="P99.9"),
    ]
    few_samples = False
    for column, operation in enumerate(("read", "write")):
        engines = [engine for engine in ENGINES if engine in panel["repeats"][0][operation]]
        _draw_means(grid[0][column], panel, operation, engines)
        few_samples |= _draw_tails(grid[1][column], panel, operation, engines)
        for row, what in enumerate(("mean", "tail")):
            axes = grid[row][column]
            axes.set_title(f"({'abcd'[2 * row + column]}) 4 KiB {operation.upper()}, {what}")
            axes.set_xticks(
                range(len(engines)), [wording.ENGINES[engine] for engine in engines], fontsize=7.5
            )
            axes.grid(axis="y")
            axes.margins(y=0.1)
    tails_us = [bar.get_height() for axes in grid[1] for bar in axes.patches]
    if max(tails_us) > _WIDEST_LINEAR_RANGE * min(tails_us):
        grid[1][0].set(yscale="log", ylim=(min(tails_us) / 3, max(grid[1][0].get_ylim()) * 2))
    for row in grid:
        row[0].set_ylabel("Latency (µs)")
    if few_samples:
        legend.append(Patch(facecolor="white", edgecolor=_P999, label="Too few samples"))
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend), columnspacing=1.2)


def _draw_means(axes: Axes, panel: Record, operation: str, engines: Sequence[str]) -> None:
    for place, engine in enumerate(engines):
        mean, crypto = (quantity(panel, operation, engine, name) for name in ("mean_ns", "crypto_ns"))
        transfer_us = max(mean.median - crypto.median, 0) / 1000  # they are timed apart
        axes.bar(place, transfer_us, 0.6, color=_TRANSFER)
        if crypto.median:
            axes.bar(place, crypto.median / 1000, 0.6, transfer_us, color=_CRYPTO, hatch="////")
        _whisker(axes, place, mean, 1e-3)


def _draw_tails(axes: Axes, panel: Record, operation: str, engines: Sequence[str]) -> bool:
    """Returns whether any bar is marked as having too few samples."""
    marked = False
    for place, engine in enumerate(engines):
        few = too_few_samples("p999_us", [r["samples"] for r in repeats_at(panel, operation, engine)])
        marked |= few
        for offset, name, colour, hollow in ((-0.21, "p99_ns", _P99, False), (0.21, "p999_ns", _P999, few)):
            tail = quantity(panel, operation, engine, name)
            axes.bar(place + offset, tail.median / 1000, 0.38, color="white" if hollow else colour, ec=colour)
            _whisker(axes, place + offset, tail, 1e-3)
    return marked


def draw_ablation(figure: Figure, _run: Record, panels: Panels) -> None:
    figure.set_size_inches(7.2, 2.9)
    halves = (
        ("idle", "(a) One offloaded READ at a time", "Latency (µs)"),
        ("yield", "(b) A yielding worker at full load", "Throughput (thousand pages/s)"),
    )
    for axes, (regime, title, label) in zip(figure.subplots(1, 2), halves, strict=True):
        for place, variant in enumerate(VARIANTS):
            value = quantity(panels["ablation"], "cases", f"{regime}.{variant}", "value")
            axes.bar(place, value.median / 1000, 0.6, color=_TRANSFER if variant == "all" else _WITHOUT)
            _whisker(axes, place, value, 1e-3)
        axes.set_xticks(range(len(VARIANTS)), _VARIANT_LABELS)
        axes.set(title=title, ylabel=label)
        axes.grid(axis="y")
        axes.margins(y=0.1)


def _whisker(axes: Axes, place: float, spread: Spread, scale: float) -> None:
    """Also writes the median above it."""
    low, median, high = (value * scale for value in (spread.low, spread.median, spread.high))
    axes.errorbar(place, median, [[median - low], [high - median]], color="black", linewidth=0.8, capsize=2)
    text = f"{median:.2f}" if median < 10 else wording.number(median)
    axes.annotate(text, (place, high), (0, 2), textcoords="offset points", ha="center", fontsize=6.5)
