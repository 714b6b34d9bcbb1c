"""Draws what `farseal bench alloc --json` printed. Usage: plot_alloc.py REPORT.json IMAGE.png"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

DESIGNS = {"static": "Static", "rpc": "RPC", "onesided": "OneSidedMW"}
COLOURS = ("0.6", "#e69f00", "#0072b2")
THROUGHPUT = ("ops", "Thousand operations a second", 1e-3, "%.1f")
CONTROL = ("control_cpu", "Control threads, % of a core", 1, "%.1f")
ROWS = {
    "Paging, six tenants,\n1 MiB chunks": (
        "",
        THROUGHPUT,
        ("utilization", "Utilization", 1, "%.2f"),
        CONTROL,
    ),
    "Insert, then delete 90%,\n4 KiB chunks": (
        "kv.",
        THROUGHPUT,
        ("freed", "Share freed", 1, "%.2f"),
        CONTROL,
    ),
}


def draw(cases: dict[str, dict[str, float]]) -> Figure:
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    for row, (workload, (prefix, *panels)) in zip(figure.subplots(2, 3), ROWS.items(), strict=True):
        row[0].set_ylabel(workload)
        for axes, (name, title, scale, label) in zip(row, panels, strict=True):
            values = [scale * cases[f"{prefix}{name}.{design}"]["value"] for design in DESIGNS]
            axes.bar_label(axes.bar(list(DESIGNS.values()), values, color=COLOURS), fmt=label)
            axes.set_title(title, fontsize=10)
            axes.spines[["top", "right"]].set_visible(False)
            axes.margins(y=0.12)
    figure.suptitle(
        "Synthetic workloads over loopback. The software RNIC's engine is itself a CPU thread.", fontsize=10
    )
    return figure


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    draw(json.loads(Path(sys.argv[1]).read_text())["cases"]).savefig(sys.argv[2], dpi=130)
