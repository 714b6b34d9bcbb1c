"""Renders every figure that a folder has data for."""

import io

from matplotlib import rc_context
from matplotlib.figure import Figure

from farseal.figures import plot_load, plot_path, wording
from farseal.figures.profiles import FIGURES, program_of
from farseal.figures.store import Panels, Record

_DRAW = {
    "fig4": plot_path.draw_breakdown,
    "fig5": plot_load.draw_array,
    "fig6": plot_load.draw_applications,
    "ablation": plot_path.draw_ablation,
}


def render_figures(run: Record, panels: Panels) -> dict[str, bytes]:
    """By file name."""
    images = {}
    with rc_context(
        {
            "font.size": 8,
            "axes.titlesize": 8.5,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.axisbelow": True,
            "grid.color": "0.9",
            "grid.linewidth": 0.6,
            "legend.frameon": False,
            "hatch.linewidth": 0.5,
            "pdf.fonttype": 42,  # publishers refuse Type 3
        }
    ):
        for name, draw in _DRAW.items():
            # Achievable throughput is drawn only under its program's latencies.
            if not any(program_of(panel) in panels for panel in FIGURES[name]):
                continue
            figure = Figure(layout="constrained")
            draw(figure, panels)
            conditions = wording.conditions(run, of_servers=name in ("fig5", "fig6"))
            figure.suptitle(f"{conditions}\nMedians of the repeats; whiskers span their spread", fontsize=8)
            # With no date in it, a redrawn file is the same file.
            for kind, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
                image = io.BytesIO()
                figure.savefig(image, format=kind, dpi=170, metadata=metadata)
                images[f"{name}.{kind}"] = image.getvalue()
    return images
