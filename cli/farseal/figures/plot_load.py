"""The curves: Figures 5 and 6."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter, PercentFormatter
from matplotlib.transforms import offset_copy

from farseal.figures import series, wording
from farseal.figures.profiles import CONTROL
from farseal.figures.series import Point
from farseal.figures.store import Panels, Record

FEW_SAMPLES, NULL, NONE_ACHIEVED = "Too few samples", "Among unanswered requests", "No load met the bound"

# Okabe and Ito's colours, for any eyes. The line tells the systems apart in grey too.
_ENGINE_STYLES = {"aesni": ("#e69f00", "^"), "vaes": ("#0072b2", "s"), "rnic": ("#d55e00", "o")}
_ENGINE_STYLES |= {"gcrypt": ("#cc79a7", "D"), "prefetch": ("#009e73", "v")}
_PERCENTILES = {"p999_us": "P99.9 latency (µs)", "p50_us": "Median latency (µs)"}
_MARKS = {FEW_SAMPLES: "o", NULL: "x", NONE_ACHIEVED: "+"}
_DODGE_POINTS = 0.7


def draw_array(figure: Figure, panels: Panels) -> None:
    programs = [name for name in ("array", "explicit") if name in panels]
    searched = [panels.get(f"{name}-achievable") for name in programs]
    rows = 3 if any(searched) else 2
    figure.set_size_inches(7.2, 1.3 + 2.2 * rows)
    grid = figure.subplots(rows, len(programs), squeeze=False)
    marks = _draw_latencies(grid, programs, panels)
    for column, (program, panel) in enumerate(zip(programs, searched, strict=True)):
        if panel:
            _draw_bound(grid[0][column], panel["bound_us"])
            marks |= _draw_achievable(grid[2][column], program, panel)
        elif rows == 3:
            grid[2][column].set_axis_off()
    _finish(figure, [panels[name] for name in programs], marks, has_bound=any(searched))


def draw_applications(figure: Figure, panels: Panels) -> None:
    programs = [name for name in ("rocksdb", "faiss") if name in panels]
    figure.set_size_inches(7.2, 5.8)
    marks = _draw_latencies(figure.subplots(2, len(programs), squeeze=False), programs, panels)
    _finish(figure, [panels[name] for name in programs], marks, has_bound=False)


def _style(curve: str) -> dict[str, Any]:
    if "." not in curve:
        return {"color": "0.35" if curve == CONTROL else "black", "marker": "p", "linestyle": ":"}
    colour, marker = _ENGINE_STYLES[curve.rsplit(".")[-1]]
    return {"color": colour, "marker": marker, "linestyle": "--" if curve.startswith("busy") else "-"}


def _draw_latencies(grid: Any, programs: Sequence[str], panels: Panels) -> set[str]:
    marks: set[str] = set()
    for column, program in enumerate(programs):
        panel = panels[program]
        for row, (percentile, label) in enumerate(_PERCENTILES.items()):
            axes = grid[row][column]
            curves = {curve: series.latencies(panel, curve, percentile) for curve in series.curves(panel)}
            spreads = [point.y for points in curves.values() for point in points]
            known = [y for s in spreads for y in (s.low, s.median, s.high) if 0 < y < math.inf] or [1, 1000]
            _log_scale(axes, min(known) / 1.4, max(known) * 1.6)
            axes.set_xlim(0, 1.04 * max(panel["rates_rps"]))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.set(xlabel="Offered load (requests/s)", ylabel=label)
            axes.set_title(f"{wording.PROGRAMS[program]}: {wording.sizes(panel)}")
            marks |= draw_curves(axes, curves)
    return marks


def _log_scale(axes: Axes, low: float, high: float) -> None:
    axes.set_yscale("log")
    axes.set_ylim(low, high)
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if high / low > 200 else (1, 2, 5)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())


def _draw_bound(axes: Axes, bound_us: float) -> None:
    low, high = axes.get_ylim()
    axes.set_ylim(min(low, bound_us / 1.4), max(high, bound_us * 1.6))
    axes.axhline(bound_us, color="black", linewidth=0.7, linestyle="-.", zorder=1.8)


def _draw_achievable(axes: Axes, program: str, panel: Record) -> set[str]:
    curves = {curve: series.achievable(panel, curve) for curve in series.curves(panel)}
    points = [point for points in curves.values() for point in points]
    axes.set(xlim=(0, 1), ylim=(0, 1.08 * (max(point.y.high for point in points) or 1000)))
    axes.set_xticks(sorted({0, 1, *(point.x for point in points)}))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set(xlabel="Local memory (share of the data)", ylabel="Achievable load (requests/s)")
    axes.set_title(f"{wording.PROGRAMS[program]}: P99.9 under {panel['bound_us']:,.0f} µs")
    return draw_curves(axes, curves)


def draw_curves(axes: Axes, curves: Mapping[str, Sequence[Point]]) -> set[str]:
    """Draws on axes whose limits are set. Returns the marks that the legend must explain."""
    marks = set()
    top = axes.get_ylim()[1]
    figure: Any = axes.figure
    for place, (curve, points) in enumerate(curves.items()):
        # Curves share their loads, so each is nudged sideways to keep its whiskers visible.
        nudge = _DODGE_POINTS * (place - (len(curves) - 1) / 2)
        style = _style(curve)
        shared: dict[str, Any] = {
            "color": style["color"],
            "transform": offset_copy(axes.transData, figure, x=nudge, units="points"),
            "scalex": False,
            "scaley": False,
        }
        heights = [math.nan if point.is_null else point.y.median for point in points]
        axes.plot([point.x for point in points], heights, linestyle=style["linestyle"], lw=1.1, **shared)
        for point in points:
            if point.is_null or not point.y.median:
                mark = NULL if point.is_null else NONE_ACHIEVED
                marks.add(mark)
                height = min(point.y.median, top)
                axes.plot(point.x, height, _MARKS[mark], markersize=5, clip_on=False, **shared)
                continue
            axes.plot([point.x] * 2, [point.y.low, min(point.y.high, top)], lw=0.6, alpha=0.45, **shared)
            face = "white" if point.few_samples else style["color"]
            axes.plot(point.x, point.y.median, style["marker"], ms=3.4, mfc=face, mew=0.8, zorder=3, **shared)
            if point.few_samples:
                marks.add(FEW_SAMPLES)
    axes.grid()
    return marks


def _finish(figure: Figure, panels: Sequence[Record], marks: set[str], has_bound: bool) -> None:
    drawn = [axes for axes in figure.axes if axes.axison]
    for letter, axes in zip("abcdef", drawn, strict=False):
        axes.set_title(f"({letter}) {axes.get_title()}")
    curves = dict.fromkeys(curve for panel in panels for curve in series.curves(panel))
    handles = [
        Line2D([], [], label=wording.curve_name(c), markersize=3.4, lw=1.1, **_style(c)) for c in curves
    ]
    if has_bound:
        handles.append(Line2D([], [], color="black", lw=0.7, linestyle="-.", label="P99.9 bound"))
    handles += [
        Line2D([], [], color="0.3", marker=marker, mfc="white", markersize=4, linestyle="", label=mark)
        for mark, marker in _MARKS.items()
        if mark in marks
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=4, handlelength=3, columnspacing=1.4)
