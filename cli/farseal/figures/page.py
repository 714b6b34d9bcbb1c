"""The folder's README.md, and the verdicts as the command prints them."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from farseal.figures import markdown, resolution, series, wording
from farseal.figures.bound import explain_bounds
from farseal.figures.claims import Basis, Claim, judge_claims
from farseal.figures.model import notes as model_notes
from farseal.figures.profiles import FIGURES, figures_of, program_of
from farseal.figures.store import Panels, Record
from farseal.figures.verdict import Finding, Verdict
from farseal.units import format_size

Judged = Sequence[tuple[Claim, Finding]]

_TITLES = {
    "fig4": "Figure 4: latency of one page",
    "fig5": "Figure 5: random reads of an array",
    "fig6": "Figure 6: RocksDB and FAISS",
    "ablation": "Ablation of the offload techniques",
    "map": "Where offload wins, and how far it scales",
}


def render_page(
    run: Record, panels: Panels, images: Collection[str], beside: Mapping[str, tuple[Record, Panels]]
) -> str:
    """Each run `beside` this one is in a folder of that name inside this one, and gets a column."""
    runs = {"": (run, panels), **beside}
    judged = {folder: _judge(*runs[folder]) for folder in runs}
    names = {folder: _column_name(folder, runs[folder][0]) for folder in runs}
    blocks = [
        "# The paper's evaluation, with Farseal",
        "The paper is Yoon and Moon, *Secure and Efficient RDMA NIC Cryptography Offloading for Memory"
        " Disaggregation*, CoNEXT 2025. **DiLOS** is Farseal's pager busy-waiting, and **Adios** is the same"
        " pager yielding. Prefetch is off unless named.",
        "\n".join(
            f"- **{names[folder]}. {_tally(judged[folder])}** {_circumstances(runs[folder][0], not folder)}"
            for folder in runs
        ),
        f"This wrote the page from `data/`, and redraws it:\n\n```sh\n{_command(run, panels)}\n```",
        "## Claims",
        "Each figure is the median of the repeats, with their spread in brackets and as whiskers. A claim is"
        " *unclear* when the line between holding and failing is inside that spread, and *assumed* when it"
        " follows from an input. A claim that names no number holds with a gain of 1% or more."
        " An empty cell was not measured.",
        markdown.table(
            ("Claim (section)", "Paper", *names.values()),
            [
                (
                    f"{claim.statement} ({claim.section})",
                    claim.paper,
                    *(_cell(each[row][1]) for each in judged.values()),
                )
                for row, (claim, _) in enumerate(judged[""])
            ],
        ),
    ]
    for figure, title in _TITLES.items():
        if f"{figure}.png" in images:
            blocks += [f"## {title}", f"![{title}]({figure}.png)", *_notes(figure, run, panels)]
    for folder, (_, others) in beside.items():
        if "map" in others and "map.png" not in images:
            blocks += [f"## {_TITLES['map']}", f"![{_TITLES['map']}]({markdown.address(folder, 'map.png')})"]
            blocks.append(f"{names[folder]}. {model_notes.where_offload_wins(others['map'])}")
    return "\n\n".join(blocks) + "\n"


def render_verdicts(run: Record, panels: Panels) -> str:
    claims = _judge(run, panels)
    lines = []
    for claim, found in claims:
        if found.verdict is not Verdict.NOT_MEASURED:
            lines += [f"{found.verdict.value:<10}{claim.statement}", f"{'':<12}ours: {found.ours}"]
    lines += ["", _tally(claims), f"{wording.conditions(run, of_servers=True)}."]
    notes = [*explain_bounds(panels), *_left_out(run, panels, panels)]
    return "\n".join([*lines, *(note.replace("*", '"') for note in notes)]).lstrip("\n")


def _judge(run: Record, panels: Panels) -> Judged:
    basis = Basis(wording.has_nic_model(run), wording.is_emulated(run), wording.is_modelled(run))
    return judge_claims(panels, basis)


def _column_name(folder: str, run: Record) -> str:
    return f"[{wording.kind(run)}]({markdown.address(folder, 'README.md')})" if folder else wording.kind(run)


def _cell(found: Finding) -> str:
    if found.verdict is Verdict.NOT_MEASURED:
        return ""
    return f"**{found.verdict.value}** {found.ours}"


def _circumstances(run: Record, is_own: bool) -> str:
    """Another folder's machine is on that folder's page."""
    conditions = markdown.escaped(wording.conditions(run, of_servers=True))
    if wording.is_modelled(run):
        return (
            f"{conditions}. The pager, scheduler and secure path are the real ones, and every cost is an"
            " input, from the table in Farseal's docs/model.md. A claim must hold for every seed."
            " VAES is Farseal's own, which is quicker than the paper's library; the model's last table shows"
            " what that and other costs change. Where two peaks tie, eviction or the dispatcher limits both."
        )
    if not is_own:
        return f"{conditions}."
    machines = "; ".join(
        f"{f'{role}: ' if role else ''}{machine['cpu']}, {format_size(machine['ram_bytes'])},"
        f" Linux {machine['kernel']}{', a virtual machine' if machine['virtual_machine'] else ''}"
        for role, machine in run.get("machines", {"": run["machine"]}).items()
    )
    text = (
        f"{conditions}. {markdown.escaped(machines)}. Farseal {markdown.escaped(run['machine']['farseal'])}."
    )
    if wording.is_emulated(run):
        return f"{text} Emulation slows the CPU's cipher the most, so no claim about it is judged."
    if run["settings"]["memnode"].startswith("shm") and not run["settings"]["targets"]:
        return f"{text} The software RNIC is not the paper's card, so a claim that fails here is not refuted."
    return text


def _command(run: Record, panels: Panels) -> str:
    possible = figures_of(run["settings"]["profile"]["name"])
    names = [figure for figure in possible if any(part in panels for part in FIGURES[figure])]
    return " ".join([run["command"], *(names if names != possible else [])])


def _tally(claims: Judged) -> str:
    counts = Counter(found.verdict for _, found in claims)
    always = (Verdict.HELD, Verdict.NOT_HELD, Verdict.UNCLEAR)
    shown = [verdict for verdict in Verdict if counts[verdict] or verdict in always]
    return f"Of {len(claims)} claims: {', '.join(f'{counts[v]} {v.value}' for v in shown)}."


def _left_out(run: Record, panels: Panels, names: Collection[str]) -> list[str]:
    notes = []
    for name in names:
        if (program := program_of(name)) in wording.PROGRAMS:
            is_load = name == program
            if why := (resolution.why_no_tails if is_load else resolution.why_no_achievable)(panels[name]):
                plot = "P99.9" if is_load else "achievable throughput"
                notes.append(
                    f"The plot of {plot} for *{wording.program_name(run, program)}* is left out: {why}."
                )
    return notes


def _notes(figure: str, run: Record, panels: Panels) -> list[str]:
    present = [name for name in FIGURES[figure] if name in panels]
    data = ", ".join(
        f"[{name}](data/{name}.json) ({wording.count(len(panels[name]['repeats']), 'repeat')})"
        for name in present
    )
    facts = [f"[PDF]({figure}.pdf). Data: {data}."]
    if figure == "map":
        return [*facts, *model_notes.blocks(panels)]
    if figure == "fig5":
        facts += explain_bounds(panels)
    if any(panels[name].get("rnic") == "mlx5" for name in present):
        facts.append(
            "The software RNIC only forwarded: an mlx5 card sealed and opened the RNIC curves' pages."
        )
    if "faiss" in present:
        facts += _faiss_notes(run, panels["faiss"])
    facts += _left_out(run, panels, present)
    if loaded := [name for name in present if name in wording.PROGRAMS]:
        facts += _lag_notes([panels[name] for name in loaded])
        return [" ".join(facts), _peak_table(run, loaded, panels)]
    return [" ".join(facts)]


def _lag_notes(panels: Sequence[Record]) -> list[str]:
    points = [
        p for panel in panels for curve in series.curves(panel) for p in series.all_points(panel, curve)
    ]
    late = sum(point.get("fell_behind", False) for point in points)
    note = f"The generator fell behind in {late} of {len(points)} latency runs. Their latency includes that."
    return [note] if late else []


def _faiss_notes(run: Record, panel: Record) -> list[str]:
    facts = []
    if vectors := run["settings"]["vectors"]:
        facts.append(f"FAISS's vectors are from {markdown.escaped(vectors)}.")
    if metric := run["settings"].get("metric"):
        facts.append(f"FAISS's metric is {metric}.")
    if (recall := series.typical(panel, series.curves(panel)[0], "recall")) is not None:
        facts.append(f"FAISS's recall is {recall:.3f}.")
    return facts


def _peak_table(run: Record, programs: Sequence[str], panels: Panels) -> str:
    def cell(panel: Record, curve: str) -> str:
        return (
            wording.rates(series.quantity(panel, curve, "peak_rps")) if curve in series.curves(panel) else ""
        )

    curves = dict.fromkeys(curve for name in programs for curve in series.curves(panels[name]))
    return markdown.table(
        ("Peak, requests/s", *(wording.program_name(run, name).removesuffix(" GETs") for name in programs)),
        [(wording.curve_name(curve), *(cell(panels[name], curve) for name in programs)) for curve in curves],
    )
