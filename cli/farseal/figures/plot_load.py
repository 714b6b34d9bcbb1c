"""The curves: Figures 5 and 6."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter, PercentFormatter
from matplotlib.transforms import offset_copy

from farseal.figures import resolution, series, wording
from farseal.figures.claims import HEADLINES
from farseal.figures.profiles import CONTROL
from farseal.figures.series import Point
from farseal.figures.store import Panels, Record

FEW_SAMPLES, NULL, NONE_ACHIEVED = "Too few samples", "Among unanswered requests", "No load met the bound"
BOUND, PAPERS_RATIO, PEAK = "P99.9 bound", "The paper's ratio", "The slower one's peak"

# Okabe and Ito's colours, for any eyes. The line tells the systems apart in grey too.
_ENGINE_STYLES = {"aesni": ("#e69f00", "^"), "vaes": ("#0072b2", "s"), "rnic": ("#d55e00", "o")}
_ENGINE_STYLES |= {"gcrypt": ("#cc79a7", "D"), "prefetch": ("#009e73", "v")}
_PERCENTILES = {"p999_us": "P99.9 latency (µs)", "p50_us": "Median latency (µs)"}
_MARKS = {FEW_SAMPLES: "o", NULL: "x", NONE_ACHIEVED: "+"}
_LINES: dict[str, dict[str, Any]] = {
    BOUND: {"color": "black", "linewidth": 0.7, "linestyle": "-.", "zorder": 1.8},
    PAPERS_RATIO: {"color": "black", "linewidth": 0.7, "linestyle": "-.", "zorder": 1.8},
    PEAK: {"color": "0.5", "linewidth": 0.7, "zorder": 1.8},
}
_DODGE_POINTS = 0.7
_WINNER = "yield.rnic"

_Cell = Callable[[Axes], set[str]]  # draws one plot, and returns what the legend must explain


def draw_array(figure: Figure, run: Record, panels: Panels) -> None:
    programs = [name for name in ("array", "explicit") if name in panels]
    searched = [f"{name}-achievable" for name in programs]
    rows = _latency_rows(run, programs, panels)
    rows.append(
        [
            partial(_draw_achievable, wording.PROGRAMS[program], panels[name])
            if name in panels and not resolution.why_no_achievable(panels[name])
            else None
            for program, name in zip(programs, searched, strict=True)
        ]
    )
    _draw_rows(figure, rows, [panels[name] for name in programs])


def draw_applications(figure: Figure, run: Record, panels: Panels) -> None:
    programs = [name for name in ("rocksdb", "faiss") if name in panels]
    rows = _latency_rows(run, programs, panels)
    if "rocksdb" in panels and not resolution.why_no_tails(panels["rocksdb"]):
        curves = series.curves(panels["rocksdb"])
        losers = [curve for curve in HEADLINES if curve in curves and _WINNER in curves]
        rows.append([partial(_draw_tail_ratio, panels["rocksdb"], curve) for curve in losers])
    _draw_rows(figure, rows, [panels[name] for name in programs])


def _draw_rows(figure: Figure, rows: Sequence[Sequence[_Cell | None]], panels: Sequence[Record]) -> None:
    rows = [row for row in rows if any(row)]
    figure.set_size_inches(7.2, 1.3 + 2.2 * len(rows))
    grid = figure.add_gridspec(len(rows), max(map(len, rows)))
    letters = iter("abcdef")
    marks: set[str] = set()
    for row, cells in enumerate(rows):
        for column, draw in enumerate(cells):
            if draw:
                axes = figure.add_subplot(grid[row, column if len(cells) > 1 else slice(None)])
                marks |= draw(axes)
                axes.set_title(f"({next(letters)}) {axes.get_title()}")
    _draw_legend(figure, panels, marks)


def curve_style(curve: str) -> dict[str, Any]:
    if "." not in curve:
        return {"color": "0.35" if curve == CONTROL else "black", "marker": "p", "linestyle": ":"}
    colour, marker = _ENGINE_STYLES[curve.rsplit(".")[-1]]
    return {"color": colour, "marker": marker, "linestyle": "--" if curve.startswith("busy") else "-"}


def _latency_rows(run: Record, programs: Sequence[str], panels: Panels) -> list[list[_Cell | None]]:
    def cell(program: str, percentile: str) -> _Cell | None:
        is_tail = percentile == "p999_us"
        if is_tail and resolution.why_no_tails(panels[program]):
            return None
        bound_us = panels.get(f"{program}-achievable", {}).get("bound_us") if is_tail else None
        return partial(
            _draw_latencies, wording.program_name(run, program), panels[program], percentile, bound_us
        )

    return [[cell(program, percentile) for program in programs] for percentile in _PERCENTILES]


def _draw_latencies(
    name: str, panel: Record, percentile: str, bound_us: float | None, axes: Axes
) -> set[str]:
    curves = {curve: series.latencies(panel, curve, percentile) for curve in series.curves(panel)}
    axes.set(ylabel=_PERCENTILES[percentile], title=f"{name}: {wording.sizes(panel)}")
    _against_load(axes, [point for points in curves.values() for point in points], bound_us)
    if bound_us:
        axes.axhline(bound_us, **_LINES[BOUND])
    return draw_curves(axes, curves) | ({BOUND} if bound_us else set())


def _draw_tail_ratio(panel: Record, curve: str, axes: Axes) -> set[str]:
    """The whole curve, since the ratio at one load can be anything."""
    points, (factor, _) = series.tail_ratios(panel, curve, _WINNER), HEADLINES[curve]
    title = f"RocksDB: {wording.curve_name(curve)} ÷ {wording.curve_name(_WINNER)}"
    axes.set(ylabel="Ratio of P99.9 latencies", title=title)
    _against_load(axes, points, factor)
    axes.axhline(factor, **_LINES[PAPERS_RATIO])
    axes.axvline(series.quantity(panel, curve, "peak_rps").median, **_LINES[PEAK])
    return draw_curves(axes, {curve: points}) | {PAPERS_RATIO, PEAK}


def _against_load(axes: Axes, points: Sequence[Point], line: float | None) -> None:
    """Sets the limits so that the points show, and the horizontal line if there is one."""
    heights = [y for point in points for y in (point.y.low, point.y.median, point.y.high)] + [line or 0]
    known = [y for y in heights if 0 < y < math.inf] or [1, 1000]
    _log_scale(axes, min(known) / 1.4, max(known) * 1.6)
    axes.set_xlim(0, 1.04 * max((point.x for point in points), default=1000))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlabel("Offered load (requests/s)")


def _log_scale(axes: Axes, low: float, high: float) -> None:
    axes.set_yscale("log")
    axes.set_ylim(low, high)
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if high / low > 200 else (1, 2, 5)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())


def _draw_achievable(name: str, panel: Record, axes: Axes) -> set[str]:
    curves = {curve: series.achievable(panel, curve) for curve in series.curves(panel)}
    points = [point for points in curves.values() for point in points]
    axes.set(xlim=(0, 1), ylim=(0, 1.08 * (max(point.y.high for point in points) or 1000)))
    axes.set_xticks(sorted({1, *(point.x for point in points)}))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set(xlabel="Local memory (share of the data)", ylabel="Achievable load (requests/s)")
    axes.set_title(f"{name}: P99.9 under {panel['bound_us']:,.0f} µs")
    return draw_curves(axes, curves)


def draw_curves(axes: Axes, curves: Mapping[str, Sequence[Point]]) -> set[str]:
    """Draws on axes whose limits are set. Returns the marks that the legend must explain."""
    marks = set()
    top = axes.get_ylim()[1]
    figure: Any = axes.figure
    for place, (curve, points) in enumerate(curves.items()):
        # Curves share their loads, so each is nudged sideways to keep its whiskers visible.
        nudge = _DODGE_POINTS * (place - (len(curves) - 1) / 2)
        style = curve_style(curve)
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


def _draw_legend(figure: Figure, panels: Sequence[Record], marks: set[str]) -> None:
    curves = dict.fromkeys(curve for panel in panels for curve in series.curves(panel))
    handles = [
        Line2D([], [], label=wording.curve_name(c), markersize=3.4, lw=1.1, **curve_style(c)) for c in curves
    ]
    handles += [Line2D([], [], label=line, **style) for line, style in _LINES.items() if line in marks]
    handles += [
        Line2D([], [], color="0.3", marker=marker, mfc="white", markersize=4, linestyle="", label=mark)
        for mark, marker in _MARKS.items()
        if mark in marks
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=4, handlelength=3, columnspacing=1.4)
