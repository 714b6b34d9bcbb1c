"""Draws a trace's faults over time, and its curve of misses."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from farseal.tracing.miss_curve import MissCurve
from farseal.tracing.trace import Kind, Trace
from farseal.units import MIB, format_size

_BINS = 100
_PAGE_BYTES = 4096
_FAULT_LABELS = {
    Kind.MISS: "miss",
    Kind.FILL: "first touch",
    Kind.WRITE: "first write",
    Kind.WAIT: "page on its way",
    Kind.NEEDLESS: "page already here",
}
_POLICY_LABELS = {"lru": "LRU", "optimum": "Belady's optimum"}


def _draw_faults(axes: Axes, trace: Trace) -> None:
    start = trace.records["time_ns"][0]
    edges = np.linspace(0, max(trace.seconds, 1e-6), _BINS + 1)
    rates = {
        label: np.histogram((times - start) / 1e9, edges)[0] / edges[1]
        for kind, label in _FAULT_LABELS.items()
        if len(times := trace.of(kind)["time_ns"])
    }
    if rates:
        axes.stackplot((edges[:-1] + edges[1:]) / 2, *rates.values(), labels=rates, step="mid")
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    axes.set(
        title=f"Measured with {format_size(trace.cap_pages * _PAGE_BYTES)} local",
        xlabel="Seconds",
        ylabel="Faults a second",
    )


def _draw_curve(axes: Axes, curve: MissCurve) -> None:
    for policy, misses in curve.misses.items():
        label = _POLICY_LABELS.get(policy, f"--eviction {policy}")
        axes.plot(np.array(curve.caps) * _PAGE_BYTES / MIB, misses, marker=".", label=label)
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    axes.set(
        title="Estimated from the trace, which has no hits; without prefetch",
        xlabel="--local, MiB",
        ylabel="Misses",
    )
    axes.set_xlim(left=0)


def render(trace: Trace, curve: MissCurve, kind: str) -> bytes:
    figure = Figure(layout="constrained", figsize=(8, 6.5 if curve.caps else 3.5))
    panels = figure.subplots(2 if curve.caps else 1, squeeze=False)[:, 0]
    _draw_faults(panels[0], trace)
    if curve.caps:
        _draw_curve(panels[1], curve)
    for axes in panels:
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(EngFormatter())
        axes.spines[["top", "right"]].set_visible(False)
    image = io.BytesIO()
    figure.savefig(image, format=kind, dpi=150)
    return image.getvalue()
