"""Renders every figure that a folder has data for."""

import io
import textwrap

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from farseal.figures import plot_load, plot_path, wording
from farseal.figures.model import plot as plot_model
from farseal.figures.profiles import FIGURES, program_of
from farseal.figures.store import Panels, Record

_DRAW = {
    "fig4": plot_path.draw_breakdown,
    "fig5": plot_load.draw_array,
    "fig6": plot_load.draw_applications,
    "ablation": plot_path.draw_ablation,
    "map": plot_model.draw_limits,
}
_TITLE_COLUMNS = 125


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
            # Achievable throughput is drawn only under its program's latencies, and the sweep is a table.
            if not any(program_of(panel) in panels for panel in FIGURES[name] if panel != "sweep"):
                continue
            figure = Figure(layout=ConstrainedLayoutEngine(rect=(0, 0, 0.985, 1)))
            draw(figure, run, panels)
            conditions = wording.conditions(run, of_servers=name not in ("fig4", "ablation"))
            # A paper gives a figure its own caption, so the PDF has only a tag in its margin.
            figure.text(1, 0.5, wording.kind(run), rotation=90, ha="right", va="center", size=6, color="0.4")
            # With no date in it, a redrawn file is the same file.
            images[f"{name}.pdf"] = _save(figure, "pdf", {"CreationDate": None, "Subject": conditions})
            figure.suptitle(textwrap.fill(conditions, _TITLE_COLUMNS), fontsize=8, parse_math=False)
            images[f"{name}.png"] = _save(figure, "png", {})
    return images


def _save(figure: Figure, kind: str, metadata: dict[str, str | None]) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format=kind, dpi=170, metadata=metadata)
    return image.getvalue()
