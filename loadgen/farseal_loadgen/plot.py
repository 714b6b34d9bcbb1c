"""Median and tail latency against offered load."""

import io
import itertools
import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from farseal_loadgen.accounting import Fields

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_PANELS = {"p50_us": "Median latency (µs)", "p999_us": "P99.9 latency (µs)"}
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # Okabe and Ito's, for any eyes
_MARKERS = "os^Dv"
_RING: Fields = {"color": "0.3", "fillstyle": "none", "markersize": 9, "markeredgewidth": 0.7}
_APP_NAMES = {
    "rocksdb": "RocksDB",
    "array": "Array",
    "faiss": "FAISS",
    "echo": "An echo server",
    "redis": "Redis",
}
_FETCH_NAMES = {"busy": "busy-wait (DiLOS)", "yield": "yield (Adios)"}
_HOST_NAMES = {
    "unikernel": "in the unikernel",
    "linux": "in a Linux process",
    "run": "under farseal run",
    "linux-swap": "on Linux swap",
}


def describe_experiment(point: Fields) -> str:
    place = f"at {point['target']}" if point.get("target") else _HOST_NAMES[point["host"]]
    sizes = [
        f"{_binary_size(point[name])} {what}"
        for name, what in (("data_bytes", "of data"), ("local_bytes", "local"))
        if point.get(name)
    ]
    return f"{_APP_NAMES.get(point['app'], point['app'])} {place}: {', '.join(sizes)}".removesuffix(": ")


def describe_conditions(point: Fields) -> str:
    """What a reader must know before taking these for a testbed's numbers."""
    conditions = []
    if "dataset" in point:
        vectors = "synthetic vectors" if point["dataset"] == "synthetic" else f"vectors of {point['dataset']}"
        conditions.append(f"{vectors}, recall@10 {point['recall']:.3f}")
    if point.get("accelerator") == "tcg":
        conditions.append("emulated CPU (QEMU TCG)")
    if point.get("rnic") == "software":
        conditions.append("software RNIC")
    if point.get("fabric") not in (None, "shm"):
        conditions.append(f"memory over {point['fabric']}")
    if point.get("link_delay_us"):
        conditions.append(f"{point['link_delay_us']:g} µs of added link delay (an input)")
    if point.get("nic_model"):
        conditions.append(point["nic_model"])
    if point.get("keys") not in (None, "uniform"):
        conditions.append(f"{point['keys']} keys")
    conditions.append(f"{point['timestamps']} timestamps")
    text = ", ".join(conditions)
    return text[0].upper() + text[1:]


def render_plot(points: Sequence[Fields], image_format: str) -> bytes:
    # Imported late: it takes a second, which a benchmark or a failed start should not pay.
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"font.size": 9, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(7.2, 3.5), layout="constrained")
        panels = figure.subplots(1, len(_PANELS), sharex=True)
        for axes, percentile in zip(panels, _PANELS, strict=True):
            _draw_panel(axes, points, percentile)
        entries: dict[str, Artist] = {}
        for axes in panels:
            handles, labels = axes.get_legend_handles_labels()
            entries |= dict(zip(labels, handles, strict=True))
        figure.legend(
            list(entries.values()), list(entries), loc="outside lower center", ncols=3, frameon=False
        )
        title = f"{describe_experiment(points[0])}\n{textwrap.fill(describe_conditions(points[0]), 105)}"
        figure.suptitle(title, fontsize=9, parse_math=False)  # a file's name may have dollar signs
        image = io.BytesIO()
        figure.savefig(image, format=image_format, dpi=200)
    return image.getvalue()


def _draw_panel(axes: "Axes", points: Sequence[Fields], percentile: str) -> None:
    from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter

    curves: dict[str, list[Fields]] = {}
    for point in points:
        paging = f"{_FETCH_NAMES[point['fetch']]}, {point['crypto']}" if point.get("fetch") else None
        label = point.get("target") or paging or point["host"]
        curves.setdefault(label, []).append(point)

    styles = zip(itertools.cycle(_COLOURS), itertools.cycle(_MARKERS))
    for (label, curve), (colour, marker) in zip(curves.items(), styles, strict=False):
        curve.sort(key=lambda point: point["offered_rps"])
        rates = [point["offered_rps"] for point in curve]
        latencies = [math.nan if point[percentile] is None else point[percentile] for point in curve]
        axes.plot(rates, latencies, color=colour, marker=marker, markersize=4, linewidth=1.3, label=label)
        # A percentile among unanswered requests has no value: it is marked at the top edge.
        beyond = [point["offered_rps"] for point in curve if point[percentile] is None and point["scheduled"]]
        if beyond:
            top_edge = axes.get_xaxis_transform()
            axes.plot(beyond, [1] * len(beyond), "x", color=colour, transform=top_edge, clip_on=False)
        if behind := [point for point in curve if point.get("fell_behind") and point[percentile]]:
            places = ([point[name] for point in behind] for name in ("offered_rps", percentile))
            axes.plot(*places, "o", **_RING)
    if any(point.get("fell_behind") and point[percentile] for point in points):
        axes.plot([], [], "o", label="the generator fell behind", **_RING)
    if any(point[percentile] is None and point["scheduled"] for point in points):
        axes.plot([], [], "x", color="0.3", label="among unanswered requests")

    known = [point[percentile] for point in points if point[percentile]] or [1, 1000]
    low, high = min(known) / 2, max(known) * 2
    axes.set_yscale("log")
    axes.set_ylim(low, high)
    axes.set_xlim(0, 1.05 * max(point["offered_rps"] for point in points))
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if high / low > 300 else (1, 2, 5)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlabel("Offered load (requests/s)")
    axes.set_ylabel(_PANELS[percentile])
    axes.grid(color="0.9", linewidth=0.6)


def _binary_size(size_bytes: int) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20)):
        if size_bytes >= scale:
            return f"{round(size_bytes / scale, 1):g} {unit}"
    return f"{round(size_bytes / 1024, 1):g} KiB"
