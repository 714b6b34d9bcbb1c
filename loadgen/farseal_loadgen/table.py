"""The results as text."""

from collections.abc import Sequence

from farseal_loadgen.accounting import Fields
from farseal_loadgen.comparison import compare_fetches
from farseal_loadgen.plot import describe_conditions, describe_experiment

_WIRE_COLUMNS = {"wire P50": "p50_us", "wire P99": "p99_us", "wire P99.9": "p999_us"}


def format_table(points: Sequence[Fields]) -> str:
    cells = [_cells(point, points) for point in points]
    rows = [list(cells[0]), *(list(row.values()) for row in cells)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [describe_experiment(points[0]), describe_conditions(points[0]), ""]
    lines += ["  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]
    if comparison := compare_fetches(points):
        lines += ["", comparison]
    if any("-" in row for row in rows):
        lines += [
            "",
            "A dash marks a figure that falls among unanswered requests, or has no requests behind it.",
        ]
    if behind := [_number(point["offered_rps"]) for point in points if point["fell_behind"]]:
        lines += [
            "",
            f"The generator fell behind at {'; '.join(behind)} requests/s, which adds to the latency.",
        ]
    return "\n".join(lines)


def _cells(point: Fields, points: Sequence[Fields]) -> dict[str, str]:
    is_remote = bool(point.get("target"))
    cells = {} if is_remote else {name: point.get(name) or "" for name in ("host", "fetch", "crypto")}
    cells |= {
        "offered/s": _number(point["offered_rps"]),
        "served/s": _number(point["achieved_rps"]),
        "P50 µs": _number(point["p50_us"]),
        "P99 µs": _number(point["p99_us"]),
        "P99.9 µs": _number(point["p999_us"]),
    }
    if len(point["classes"]) > 1:
        cells |= {f"{name.upper()} P50": _number(c["p50_us"]) for name, c in point["classes"].items()}
    if is_remote:
        cells |= {label: _number(point["wire"][name]) for label, name in _WIRE_COLUMNS.items()}
    if any(each.get("fetches") is not None for each in points):
        cells["fetches/req"] = _per_request(point, "fetches")
    if any(each.get("write_backs") for each in points):
        cells["write-backs/req"] = _per_request(point, "write_backs")
    return cells | {name: _number(point[name]) for name in ("lost", "unsent", "wrong")}


def _per_request(point: Fields, name: str) -> str:
    if point.get(name) is None:
        return ""
    return f"{point[name] / point['completed']:.2f}" if point["completed"] else "-"


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}"
