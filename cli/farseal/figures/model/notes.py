"""What the page says of the model's own panels."""

from farseal.figures import markdown, wording
from farseal.figures.model.limits import CLOCKS, COMPARED, RESOURCES, SWEPT, scale_lines
from farseal.figures.model.systems import ADIOS_UNITHREADS, UNITHREADS
from farseal.figures.store import Panels, Record

SYSTEM_NAMES = {
    "busy": "Busy-waiting",
    "yield_few": f"Yielding among {ADIOS_UNITHREADS}",
    "yield": f"Yielding among {UNITHREADS}",
}
_SATURATED = 0.9
_POLICIES = ("busy", "yield")


def blocks(panels: Panels) -> list[str]:
    writers = {"map": where_offload_wins, "scale": _what_saturates, "sweep": _other_inputs}
    return [write(panels[name]) for name, write in writers.items() if name in panels]


def where_offload_wins(panel: Record) -> str:
    found = panel["repeats"][0]
    rows = [
        (
            f"{found[clock]['megahertz'] / 1000:.2g} GHz, {wording.ENGINES[engine]}"
            f" ({ns / 1000:.2f} µs a page)",
            *(f"{found[clock]['systems'][system]['marked_gains'][engine]:.2f}" for system in SYSTEM_NAMES),
        )
        for clock in CLOCKS
        for engine, ns in found[clock]["engine_ns"].items()
    ]
    return (
        f"At the marks, offload adds {found['own_offload_ns'] / 1000:g} µs to a READ, and multiplies the"
        " array's peak by this much. Near 1, both are often held back by what the workers share.\n\n"
        f"{markdown.table(('CPU and cipher', *SYSTEM_NAMES.values()), rows)}"
    )


def _what_saturates(panel: Record) -> str:
    def limit(rows: list[Record]) -> str:
        """More workers cure a shortage of their own time, so only the shared resources count."""
        for row in rows:
            resource = max(RESOURCES[:-1], key=lambda name: row["busy"][name])
            if row["busy"][resource] >= _SATURATED:
                return f"{resource.capitalize()}, at {_state(row)}"
        return f"None, at {_state(rows[-1])}"

    table = markdown.table(
        ("Saturates first", *map(wording.curve_name, COMPARED)),
        [
            (line_name(*line), *(limit(curves[curve]) for curve in COMPARED))
            for line, curves in scale_lines(panel).items()
        ],
    )
    return (
        "All workers share the link, and one at a time dispatches or chooses pages to evict. This is the"
        f" first of those three to be {_SATURATED:.0%} busy as the workers double. In brackets is how busy"
        " each of them then is, and the workers. *Parallel* is a thought experiment, in which all workers"
        f" evict and dispatch at once for the same cost.\n\n{table}"
    )


def line_name(is_serial: bool, gigabits: int) -> str:
    return f"{'Farseal' if is_serial else 'Parallel'}, {gigabits} Gbit/s"


def _state(row: Record) -> str:
    shares = ", ".join(f"{row['busy'][name]:.0%}" for name in RESOURCES)
    return f"{wording.count(row['workers'], 'worker')}: {wording.rate(row['peak_rps'])}/s ({shares})"


def _other_inputs(panel: Record) -> str:
    def cell(peaks: Record, policy: str) -> str:
        return f"{peaks[f'{policy}.rnic'] / peaks[f'{policy}.vaes']:.2f}"

    columns = [(program, policy) for program in SWEPT for policy in _POLICIES]
    names = {"array": "Array", "rocksdb": "RocksDB"}
    rows = panel["repeats"][0]["rows"]
    table = markdown.table(
        (
            "Inputs",
            "Cipher, offload (µs)",
            *(f"{names[name]}, {wording.SYSTEMS[policy]}" for name, policy in columns),
        ),
        [
            (
                markdown.escaped(row["inputs"]),
                f"{row['cipher_ns'] / 1000:.2f}, {row['offload_ns'] / 1000:.2f}",
                *(cell(row[name], policy) for name, policy in columns),
            )
            for row in rows
        ],
    )
    plain = " and ".join(
        f"{wording.rate(rows[0]['array'][f'{policy}.none'])} with {wording.SYSTEMS[policy]}"
        for policy in _POLICIES
    )
    return (
        "The paper's figures barely agree with each other, so these are other readings of them, and other"
        " costs. Each gives the peak with the RNIC over the peak with VAES. The paper has it below 1 for"
        " DiLOS, and above 1 for Adios.\n\n"
        f"{table}\n\nUnencrypted, the array's peak in requests/s is {plain}."
    )
