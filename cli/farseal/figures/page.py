"""The folder's README.md, and the verdicts as the command prints them."""

from collections import Counter
from collections.abc import Collection, Sequence

from farseal.figures import series, wording
from farseal.figures.bound import choose_bound
from farseal.figures.claims import Claim
from farseal.figures.profiles import FIGURES
from farseal.figures.store import Panels, Record
from farseal.figures.verdict import Finding, Verdict
from farseal.units import format_size

Judged = Sequence[tuple[Claim, Finding]]

_TITLES = {
    "fig4": "Figure 4: latency of one page",
    "fig5": "Figure 5: random reads of an array",
    "fig6": "Figure 6: RocksDB and FAISS",
    "ablation": "Ablation of the offload techniques",
}


def render_page(run: Record, panels: Panels, claims: Judged, images: Collection[str]) -> str:
    machine = run["machine"]
    blocks = [
        "# The paper's evaluation, measured with Farseal",
        "The paper is Yoon and Moon, *Secure and Efficient RDMA NIC Cryptography Offloading for Memory"
        f" Disaggregation*, CoNEXT 2025. **{_tally(claims)}**",
        f"```sh\n{_command(run, panels)}\n```",
        "That command wrote this page from `data/`. On a finished folder it redraws without measuring.",
        f"- **Machine:** {machine['cpu']}, {machine['cores']} cores, {format_size(machine['ram_bytes'])},"
        f" Linux {machine['kernel']}{', a virtual machine' if machine['virtual_machine'] else ''}."
        f" Farseal {machine['farseal']}, seed {run['settings']['seed']}.\n"
        f"- **Conditions:** {wording.conditions(run, of_servers=True)}. Prefetch is off unless named.\n"
        "- **The software RNIC** is a thread on a second core, which it shares with the load generator."
        " The paper used a ConnectX-6 Dx, so a claim that fails here is not refuted for that hardware.\n"
        "- **DiLOS** is Farseal's pager busy-waiting, and **Adios** is the same pager yielding.",
        "## Claims",
        "Ours is the median of the repeats, with their spread in brackets. Ratios are within a repeat."
        " A claim is *unclear* when the line between holding and failing is inside that spread. A claim that"
        " names no number is judged by its direction, whatever the size.",
        _table(
            ("Section", "Claim", "Paper", "Ours", "Verdict", "Why"),
            [(c.section, c.statement, c.paper, f.ours, f"**{f.verdict.value}**", f.why) for c, f in claims],
        ),
    ]
    for figure, title in _TITLES.items():
        if f"{figure}.png" in images:
            blocks += [f"## {title}", f"![{title}]({figure}.png)", *_notes(figure, panels)]
    return "\n\n".join(blocks) + "\n"


def render_verdicts(run: Record, panels: Panels, claims: Judged) -> str:
    lines = []
    for claim, found in claims:
        if found.verdict is not Verdict.NOT_MEASURED:
            lines += [f"{found.verdict.value:<10}{claim.statement}", f"{'':<12}ours: {found.ours}"]
    lines += ["", _tally(claims), f"{wording.conditions(run, of_servers=True)}."]
    if _has_bound(panels):
        lines.append(choose_bound(panels).explain())
    return "\n".join(lines).lstrip("\n")


def _command(run: Record, panels: Panels) -> str:
    names = [figure for figure, parts in FIGURES.items() if any(part in panels for part in parts)]
    return " ".join([run["command"], *(names if len(names) < len(FIGURES) else [])])


def _tally(claims: Judged) -> str:
    counts = Counter(found.verdict for _, found in claims)
    shown = [verdict for verdict in Verdict if counts[verdict] or verdict is not Verdict.NOT_MEASURED]
    return f"Of {len(claims)} claims: {', '.join(f'{counts[v]} {v.value}' for v in shown)}."


def _has_bound(panels: Panels) -> bool:
    return any("bound_us" in panel for panel in panels.values())


def _notes(figure: str, panels: Panels) -> list[str]:
    present = [name for name in FIGURES[figure] if name in panels]
    data = ", ".join(
        f"[{name}](data/{name}.json) ({len(panels[name]['repeats'])} repeats)" for name in present
    )
    notes = [f"[PDF]({figure}.pdf). Data: {data}."]
    if figure == "fig5" and _has_bound(panels):
        notes.append(
            f"{choose_bound(panels).explain()} The trap-free server fetches explicitly, through the same"
            " pager, secure path and scheduler. Claims average achievable throughput over the local sizes."
        )
    if "faiss" in present:
        notes += _faiss_notes(panels["faiss"])
    if loaded := [name for name in present if name in wording.PROGRAMS]:
        notes += [*_lag_notes([panels[name] for name in loaded]), _peak_table(loaded, panels)]
    return notes


def _lag_notes(panels: Sequence[Record]) -> list[str]:
    points = [
        p for panel in panels for curve in series.curves(panel) for p in series.all_points(panel, curve)
    ]
    late = sum(point.get("fell_behind", False) for point in points)
    note = f"The generator fell behind in {late} of {len(points)} latency runs. Their latency includes that."
    return [note] if late else []


def _faiss_notes(panel: Record) -> list[str]:
    curves = series.curves(panel)
    facts = []
    if (recall := series.typical(panel, curves[0], "recall")) is not None:
        facts.append(f"FAISS's recall is {recall:.3f}.")
    for curve in curves:
        if (without := curve.removesuffix(".prefetch")) != curve and without in curves:
            gain = series.quantity(panel, curve, "peak_rps") / series.quantity(panel, without, "peak_rps")
            facts.append(f"Prefetch makes {wording.curve_name(without)}'s peak {wording.ratio(gain)}.")
    return [" ".join(facts)] if facts else []


def _peak_table(programs: Sequence[str], panels: Panels) -> str:
    def cell(panel: Record, curve: str) -> str:
        if curve not in series.curves(panel):
            return ""
        peak = series.quantity(panel, curve, "peak_rps")
        return f"{wording.rate(peak.median)} ({wording.rate(peak.low)} to {wording.rate(peak.high)})"

    curves = dict.fromkeys(curve for name in programs for curve in series.curves(panels[name]))
    return _table(
        (
            "Closed-loop peak, requests/s",
            *(wording.PROGRAMS[name].removesuffix(" GETs") for name in programs),
        ),
        [(wording.curve_name(curve), *(cell(panels[name], curve) for name in programs)) for curve in curves],
    )


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])
