"""The results as text. The JSON has every counter, and these tables the main ones."""

from collections.abc import Iterator, Mapping

from farseal.benchmarks.programs import Cases
from farseal.benchmarks.real_programs.plan import NODES, Plan
from farseal.units import MIB

_SUMMARIES = {"mean": "geometric mean", "worst": "worst"}
_NODE_TITLES = {"embedded": "on the embedded node", "tcp": "over tcp:// on loopback"}

_TIMED_TITLE = "Emulated, at small sizes: tcp:// beside swap on NBD under dm-crypt, with readahead off and on"
_TIMED_COLUMNS = {
    "MiB": "timed.far_bytes",
    "% local": "timed.share",
    "plain s": "timed.plain.time",
    "tcp s": "timed.tcp.time",
    "off s": "timed.nbd.off.time",
    "on s": "timed.nbd.on.time",
    "/ NBD": "timed.time_over_nbd",
    "faults": "timed.tcp.faults",
    "off faults": "timed.nbd.off.faults",
    "on faults": "timed.nbd.on.faults",
}


def _our_columns(share: int, node: str) -> dict[str, str]:
    ours = f"{share}.{node}"
    return {
        "MiB": "far_bytes",
        "plain s": "plain.time",
        "s": f"{ours}.time",
        "/ plain": f"{ours}.time_over_plain",
        "beside s": f"{ours}.beside.time",
        "/ beside": f"{ours}.time_over_beside",
        "faults": f"{ours}.faults",
        "faults / Linux": f"{ours}.faults_over_linux",
        "moved": f"{ours}.pages_moved",
        "moved / Linux": f"{ours}.pages_moved_over_linux",
        "misses": f"{ours}.misses",
        "/ LRU": f"{ours}.misses_over_lru",
    }


def _linux_columns(share: int) -> dict[str, str]:
    counts = {"faults": "faults", "moved": "pages_moved"}
    return {
        f"{readahead} {title}": f"{share}.linux.{readahead}.{count}"
        for title, count in counts.items()
        for readahead in ("off", "on")
    }


def _cell(cases: Cases, name: str) -> str:
    if name not in cases:
        return "OOM" if f"{name.rpartition('.')[0]}.out_of_memory" in cases else ""
    value, unit = float(cases[name]["value"]), cases[name]["unit"]
    if unit == "bytes":
        return f"{value / MIB:.0f}"
    return f"{value:.2f}" if unit in ("s", "ratio") else f"{value:,.0f}"


def _table(plan: Plan, cases: Cases, title: str, columns: Mapping[str, str]) -> str:
    labels = {program: program for program in plan.programs} | _SUMMARIES
    rows = [
        [label, *(_cell(cases, f"{row}.{each}") for each in columns.values())]
        for row, label in labels.items()
    ]
    rows = [["", *columns], *(row for row in rows if any(row[1:]))]
    names, *rest = (column for column in zip(*rows, strict=True) if any(column[1:]))
    padded = [[cell.ljust(max(map(len, names))) for cell in names]]
    padded += [[cell.rjust(max(map(len, column))) for cell in column] for column in rest]
    return "\n".join([title, *("  ".join(row).rstrip() for row in zip(*padded, strict=True))])


def _tables(plan: Plan) -> Iterator[tuple[str, Mapping[str, str]]]:
    for share in plan.shares:
        for node in NODES:
            if node in plan.parts:
                yield f"{share}% local, {_NODE_TITLES[node]}", _our_columns(share, node)
        if "linux" in plan.parts:
            yield f"{share}% local, Linux's swap with readahead off and on", _linux_columns(share)
    if "timed" in plan.parts:
        yield _TIMED_TITLE, _TIMED_COLUMNS


def text(plan: Plan, cases: Cases) -> str:
    return "\n\n".join(_table(plan, cases, title, columns) for title, columns in _tables(plan))
