"""The model's own figure: the maps of where offload wins, and throughput against the number of workers."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm
from matplotlib.figure import Figure, FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FuncFormatter, NullFormatter

from farseal.figures import wording
from farseal.figures.model.limits import CLOCKS, SYSTEMS, scale_lines
from farseal.figures.model.notes import SYSTEM_NAMES, line_name
from farseal.figures.plot_load import curve_style
from farseal.figures.store import Panels, Record
from farseal.figures.verdict import LEAST_GAIN

_LEVELS = (0.25, 0.5, 0.8, 0.95, 0.99, 1.01, 1.05, 1.25, 2, 4)
_COLOURS = "RdBu_r"
_MARKS = {
    ("paper", "gcrypt"): ("*", 9, "The paper's hardware and libgcrypt (estimated)"),
    ("paper", "vaes"): ("o", 4.5, "That hardware and Farseal's VAES"),
    ("today", "gcrypt"): ("D", 4, "Zen 5 and libgcrypt"),
    ("today", "vaes"): ("s", 4, "Zen 5 and Farseal's VAES"),
}


def draw_limits(figure: Figure, _run: Record, panels: Panels) -> None:
    parts = [(name, inches) for name, inches in (("map", 4.9), ("scale", 2.8)) if name in panels]
    heights = [inches for _, inches in parts]
    figure.set_size_inches(7.2, sum(heights) + 0.3)
    places = figure.subfigures(len(parts), squeeze=False, height_ratios=heights)
    for (name, _), (place,) in zip(parts, places, strict=True):
        (_draw_maps if name == "map" else _draw_scale)(place, panels[name])


def _draw_maps(figure: FigureBase, panel: Record) -> None:
    found = panel["repeats"][0]
    grid = figure.subplots(len(CLOCKS), len(SYSTEMS), sharex=True, sharey=True)
    colours = ScalarMappable(BoundaryNorm(_LEVELS, 256, extend="both"), _COLOURS)
    for row, clock in zip(grid, CLOCKS, strict=True):
        for axes, system in zip(row, SYSTEMS, strict=True):
            _draw_map(axes, found, clock, system, colours)
            axes.set_title(f"{SYSTEM_NAMES[system]}, {found[clock]['megahertz'] / 1000:.2g} GHz")
        row[0].set_ylabel("Offload delay (µs)")
    grid[-1][1].set_xlabel("The CPU's time to open a page (µs)")
    label = "The array's peak: RNIC ÷ CPU. Offload wins in the red"
    figure.colorbar(colours, ax=grid, label=label, format="{x:g}", aspect=35)
    handles = [
        Line2D([], [], marker=marker, ms=size, color="black", mfc="white", linestyle="", label=name)
        for marker, size, name in _MARKS.values()
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=2)


def _draw_map(axes: Axes, found: Record, clock: str, system: str, colours: ScalarMappable) -> None:
    peaks = found[clock]["systems"][system]
    cipher_us, offload_us = (np.array(found[name]) / 1000 for name in ("cipher_ns", "offload_ns"))
    gain = np.divide.outer(peaks["rnic_rps"], peaks["cpu_rps"])
    axes.contourf(cipher_us, offload_us, gain, _LEVELS, cmap=colours.cmap, norm=colours.norm, extend="both")
    if gain.min() < LEAST_GAIN < gain.max():
        axes.contour(cipher_us, offload_us, gain, [LEAST_GAIN], colors="black", linewidths=0.8)
    for engine, ns in found[clock]["engine_ns"].items():
        marker, size, _ = _MARKS[clock, engine]
        axes.plot(
            ns / 1000, found["own_offload_ns"] / 1000, marker, ms=size, color="black", mfc="white", mew=0.8
        )
    axes.set(xscale="log", yscale="log", xlim=cipher_us[[0, -1]], ylim=offload_us[[0, -1]])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())


def _draw_scale(figure: FigureBase, panel: Record) -> None:
    lines = scale_lines(panel)
    workers = sorted({row["workers"] for row in panel["repeats"][0]["rows"]})
    (plots,) = figure.subplots(1, len(lines), sharey=True, squeeze=False)
    for axes, (line, curves) in zip(plots, lines.items(), strict=True):
        for curve, rows in curves.items():
            xs, ys = ([row[name] for row in rows] for name in ("workers", "peak_rps"))
            axes.plot(xs, ys, ms=3.4, lw=1.1, label=wording.curve_name(curve), **curve_style(curve))
        axes.set_xscale("log", base=2)
        axes.set_xticks(workers, map(str, workers))
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set(xlabel="Workers", title=line_name(*line))
        axes.grid()
    plots[0].set(ylabel="The array's peak (requests/s)", ylim=(0, None))
    plots[0].legend(loc="upper left", handlelength=3)
