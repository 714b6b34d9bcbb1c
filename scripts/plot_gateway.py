"""Draws what `farseal bench gateway --json` printed. Usage: plot_gateway.py REPORT.json IMAGE.png"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

SIZES = (64, 128, 256, 512, 1024, 2048, 4096)
ROUNDS = (1, 2, 4, 8, 16, 32)
COLOURS = {1: "#d55e00", 2: "#e69f00", 4: "#009e73", 8: "#0072b2"}  # by blocks


def draw(cases: dict[str, float]) -> Figure:
    figure = Figure(figsize=(12, 4), layout="constrained")
    rate, added, passes = figure.subplots(1, 3)
    for blocks, colour in COLOURS.items():
        at_largest = [cases[f"setting.{blocks}x{rounds}.{SIZES[-1]}"] for rounds in ROUNDS]
        best = ROUNDS[at_largest.index(max(at_largest))]
        name = f"setting.{blocks}x{best}"
        style = {"color": colour, "marker": "o", "label": f"blocks = {blocks}, rounds = {best}"}
        rate.plot(SIZES, [cases[f"{name}.{size}"] for size in SIZES], **style)
        added.plot(SIZES, [cases[f"{name}.{size}.added"] for size in SIZES], **style)
        passes.plot(ROUNDS, at_largest, **style)
    rate.plot(SIZES, [cases[f"plain.{size}"] for size in SIZES], "k:", label="No encryption")
    rate.plot(SIZES, [cases[f"gcrypt.{size}"] for size in SIZES], "k--", label="libgcrypt in the sender")
    added.plot(SIZES, [cases[f"gcrypt.{size}.added"] for size in SIZES], "k--")
    for axes, title, label, ticks in (
        (rate, "MB/s", "Payload, bytes", SIZES),
        (added, "µs added to a packet", "Payload, bytes", SIZES),
        (passes, "MB/s at 4 KiB", "Rounds in a pass", ROUNDS),
    ):
        axes.set_xscale("log", base=2)
        axes.set_xticks(ticks, [str(tick) for tick in ticks])
        axes.set_xlabel(label)
        axes.set_title(title, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    rate.set_yscale("log")
    rate.yaxis.set_major_formatter("{x:g}")
    passes.set_ylim(bottom=0)
    added.legend(*rate.get_legend_handles_labels(), frameon=False, fontsize=9)
    figure.suptitle(
        "One eBPF gateway, synthetic packets over veth. One core sends, encrypts and receives.", fontsize=10
    )
    return figure


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    report = json.loads(Path(sys.argv[1]).read_text())
    draw({name: case["value"] for name, case in report["cases"].items()}).savefig(sys.argv[2], dpi=130)
