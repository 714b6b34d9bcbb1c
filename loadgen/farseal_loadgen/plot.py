"""Latency against offered load: a panel for each percentile, and a line for each curve."""

import io
import math
import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from farseal_loadgen.accounting import Fields
from farseal_loadgen.captions import captions_for
from farseal_loadgen.curves import MOST_CURVES, Curve, Run, curves_of, percentile_of
from farseal_loadgen.errors import LoadError
from farseal_loadgen.samples import PERCENTILE_NAMES

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

USUAL_PERCENTILES = ("p50_us", "p999_us")

# Okabe and Ito's colours, for any eyes. Seven of them and eight markers make MOST_CURVES pairs.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "os^DvP<>"
_LINES = ("-", "--", ":", "-.")
_RING: Fields = {"marker": "o", "color": "0.3", "fillstyle": "none", "markersize": 9, "markeredgewidth": 0.7}
_HOLLOW: Fields = {"markerfacecolor": "white", "markersize": 4}
_BAR: Fields = {"linewidth": 0.8, "alpha": 0.7}
_FELL_BEHIND, _UNANSWERED, _FEW_SAMPLES = (
    "the generator fell behind",
    "among unanswered requests",
    "too few samples",
)
_KEY: dict[str, Fields] = {
    _FEW_SAMPLES: {"marker": "o", "color": "0.3", **_HOLLOW},
    _FELL_BEHIND: _RING,
    _UNANSWERED: {"marker": "x", "color": "0.3"},
}
_STYLE: Fields = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # a user's name for a file may have dollar signs
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}
_WIDTH_INCHES, _PANEL_INCHES, _LINE_INCHES = 7.2, 2.9, 0.17
_CROSS_INCHES = 0.1
_TEXT_COLUMNS = 100  # as many characters as fit in that width
_SAMPLE_COLUMNS = 9  # the room that a legend's sample of a line takes


def render_plot(
    runs: Sequence[Run], image_format: str, percentiles: Sequence[str] = USUAL_PERCENTILES
) -> bytes:
    # Imported late: it takes a second, which a benchmark or a failed start should not pay.
    from matplotlib import style

    with style.context(["default", _STYLE]):
        image = io.BytesIO()
        draw(runs, percentiles).savefig(image, format=image_format, dpi=200, bbox_inches="tight")
    return image.getvalue()


def draw(runs: Sequence[Run], percentiles: Sequence[str]) -> "Figure":
    from matplotlib.figure import Figure

    curves = [curve for run in runs for curve in curves_of(run)]
    if len(curves) > MOST_CURVES:
        raise LoadError(f"these results have {len(curves):,} curves, and a plot takes at most {MOST_CURVES}")
    captions = captions_for(curves)

    figure = Figure(layout="constrained")
    panels = figure.subplots(1, len(percentiles), sharex=True, squeeze=False)[0]
    marks: set[str] = set()
    most_crosses = 0
    for axes, percentile in zip(panels, percentiles, strict=True):
        _set_up_axes(axes, curves, percentile)
        for place, curve in enumerate(curves):
            marks |= _draw_curve(axes, curve, percentile, _look(place))
        most_crosses = max(most_crosses, _draw_crosses(axes, curves, percentile))
    marks |= {_UNANSWERED} if most_crosses else set()

    entries = [(label, _look(place)) for place, label in enumerate(captions.labels) if label]
    key = [(label, look | {"linestyle": ""}) for label, look in _KEY.items() if label in marks]
    if repeats := _describe_repeats(curves):
        key.append((repeats, {"marker": "|", "markersize": 9, "color": "0.3", "linestyle": ""}))

    title = [
        line for text in (captions.experiment, captions.caveats) for line in _wrapped(text, _TEXT_COLUMNS)
    ]
    figure.suptitle("\n".join(title), fontsize=9)
    lines = len(title) + _add_legend(figure, entries, key)
    figure.set_size_inches(_WIDTH_INCHES, _PANEL_INCHES + lines * _LINE_INCHES + most_crosses * _CROSS_INCHES)
    return figure


def _look(place: int) -> Fields:
    return {
        "color": _COLOURS[place % len(_COLOURS)],
        "marker": _MARKERS[place % len(_MARKERS)],
        "linestyle": _LINES[place // len(_COLOURS) % len(_LINES)],
        "markersize": 4,
        "linewidth": 1.3,
    }


def _draw_curve(axes: "Axes", curve: Curve, percentile: str, look: Fields) -> set[str]:
    """Returns the marks of _KEY that it has used."""
    bottom, top = axes.get_ylim()
    medians, ranges = [], []
    looks = {_FEW_SAMPLES: look | _HOLLOW, _FELL_BEHIND: _RING}
    marked: dict[str, list[tuple[float, float]]] = {mark: [] for mark in looks}
    for load in sorted(curve.loads, key=lambda load: load.offered_rps):
        if not (spread := percentile_of(load.points, percentile)):
            continue
        rate, has_value = load.offered_rps, math.isfinite(spread.median)
        medians.append((rate, max(spread.median, bottom) if has_value else math.nan))
        if spread.low < spread.high:
            ranges.append((rate, max(spread.low, bottom), min(spread.high, top)))
        if has_value and spread.few_samples:
            marked[_FEW_SAMPLES].append(medians[-1])
        if has_value and load.fell_behind:
            marked[_FELL_BEHIND].append(medians[-1])

    axes.plot(*zip(*medians, strict=True), **look)
    if ranges:
        rates, lows, highs = zip(*ranges, strict=True)
        axes.vlines(rates, lows, highs, look["color"], **_BAR)
    for mark, places in marked.items():
        unjoined: Fields = looks[mark] | {"linestyle": ""}
        axes.plot(*zip(*places, strict=True), **unjoined)
    return {mark for mark, places in marked.items() if places}


def _draw_crosses(axes: "Axes", curves: Sequence[Curve], percentile: str) -> int:
    """Marks percentiles among unanswered requests at the top edge. Crosses at one load are piled up, or the
    last would hide the others. Returns how many the highest pile has."""
    from matplotlib.transforms import ScaledTranslation

    piles: Counter[float] = Counter()
    for place, curve in enumerate(curves):
        for load in curve.loads:
            if (spread := percentile_of(load.points, percentile)) and math.isinf(spread.high):
                rate, colour = load.offered_rps, _look(place)["color"]
                lift = ScaledTranslation(0, piles[rate] * _CROSS_INCHES, axes.figure.dpi_scale_trans)
                axes.plot(
                    rate,
                    axes.get_ylim()[1],
                    "x",
                    color=colour,
                    clip_on=False,
                    transform=axes.transData + lift,
                )
                piles[rate] += 1
    return max(piles.values(), default=0)


def _set_up_axes(axes: "Axes", curves: Sequence[Curve], percentile: str) -> None:
    from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter

    points = [point for curve in curves for point in curve.points]
    known = [float(point[percentile]) for point in points if point[percentile]] or [1, 1000]
    low, high = min(known) / 2, max(known) * 2
    axes.set_yscale("log")
    axes.set_ylim(low, high)
    axes.set_xlim(0, 1.05 * max(point["offered_rps"] for point in points))
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if high / low > 300 else (1, 2, 5)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlabel("Offered load (requests/s)")
    axes.set_ylabel(f"{'Median' if percentile == 'p50_us' else PERCENTILE_NAMES[percentile]} latency (µs)")
    axes.grid(color="0.9", linewidth=0.6)
    axes.set_axisbelow(True)


def _describe_repeats(curves: Sequence[Curve]) -> str | None:
    counts = sorted({len(load.points) for curve in curves for load in curve.loads})
    if counts[-1] == 1:
        return None
    return f"median and range of {counts[0]}{f' to {counts[-1]}' if len(counts) > 1 else ''} repeats"


def _add_legend(figure: "Figure", curves: list[tuple[str, Fields]], key: list[tuple[str, Fields]]) -> int:
    """Takes labels and looks. Returns the legend's height in lines."""
    from matplotlib.lines import Line2D

    if not (entries := curves + key):
        return 0
    labels = [_wrapped(label, _TEXT_COLUMNS - _SAMPLE_COLUMNS) for label, _ in entries]
    widest = max(len(line) for label in labels for line in label)
    columns = max(1, min(3, (_TEXT_COLUMNS + _SAMPLE_COLUMNS) // (widest + _SAMPLE_COLUMNS)))
    samples = [Line2D([], [], **look) for _, look in entries]
    # The texts are set afterwards, since matplotlib may drop a label that starts with an underscore.
    legend = figure.legend(
        samples,
        ["?"] * len(samples),
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        handlelength=3,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text("\n".join(label))
    return math.ceil(sum(map(len, labels)) / columns) + 1


def _wrapped(text: str, columns: int) -> list[str]:
    """Breaks after commas. Characters that the font lacks become escapes, or they would all be one box."""
    from matplotlib.font_manager import findfont, get_font

    glyphs = get_font(findfont("DejaVu Sans")).get_charmap()
    drawable = "".join(each if ord(each) in glyphs else ascii(each)[1:-1] for each in text)
    lines: list[str] = []
    for phrase in re.split("(?<=,) ", drawable):
        if lines and len(lines[-1]) + len(phrase) < columns:
            lines[-1] += f" {phrase}"
        else:
            lines += textwrap.wrap(phrase, columns, break_on_hyphens=False)
    return lines
