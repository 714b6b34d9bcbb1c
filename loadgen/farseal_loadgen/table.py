"""The results as text."""

import itertools
import math
from collections.abc import Iterator, Sequence

from farseal_loadgen.accounting import Fields
from farseal_loadgen.captions import captions_for
from farseal_loadgen.comparison import compare_fetches
from farseal_loadgen.conditions import shortened
from farseal_loadgen.curves import Curve, Load, Run, Spread, curves_of, percentile_of
from farseal_loadgen.samples import FEWEST_BEYOND, ONE_IN, PERCENTILE_NAMES

_FEW_SAMPLES = "*"


def format_table(run: Run) -> str:
    curves = curves_of(run)
    captions = captions_for(curves)
    names = captions.names if len(curves) > 1 else [""]
    lines = [captions.experiment, captions.caveats]

    loads = [load for curve in curves for load in curve.loads]
    repeats = {len(load.points) for load in loads}
    has_writes = any(point.get("write_backs") for point in run.points)
    rows = [
        ({"repeats": str(len(load.points))} if len(repeats) > 1 else {}) | _cells(load, has_writes)
        for load in loads
    ]
    text = _laid_out(rows)
    lines += ["", next(text)]
    for label, curve in zip(captions.labels, curves, strict=True):
        lines += [*filter(None, [label]), *itertools.islice(text, len(curve.loads))]

    cells = [cell for row in rows for cell in row.values()]
    paragraphs = [
        compare_fetches(curves) or "\n".join(_peaks(names, curves)),
        "\n".join(_key(cells, repeats)),
        "\n".join(_warnings(names, curves)),
    ]
    return "\n\n".join(filter(None, ["\n".join(lines), *paragraphs]))


def _cells(load: Load, has_writes: bool) -> dict[str, str]:
    """An empty cell has nothing to say, and a column of those is left out."""
    points, first = load.points, load.points[0]
    cells = {
        "offered/s": _number(load.offered_rps),
        "served/s": _median(Spread.of(point["achieved_rps"] for point in points)),
    }
    for name, label in PERCENTILE_NAMES.items():
        cells[f"{label} µs"] = _with_range(percentile_of(points, name), len(points))
    for kind in first["classes"] if len(first["classes"]) > 1 else ():
        repeats = [point["classes"][kind] for point in points if kind in point["classes"]]
        cells[f"{shortened(kind).upper()} P50"] = _median(percentile_of(repeats, "p50_us"))
    for name, label in PERCENTILE_NAMES.items() if first.get("target") else ():
        cells[f"wire {label}"] = _median(percentile_of([point["wire"] for point in points], name))
    cells["fetches/req"] = _per_request(points, "fetches")
    cells["write-backs/req"] = _per_request(points, "write_backs") if has_writes else ""
    return cells | {
        name: _number(sum(point[name] for point in points)) for name in ("lost", "unsent", "wrong")
    }


def _laid_out(rows: Sequence[dict[str, str]]) -> Iterator[str]:
    """The headings' line, and then each row's."""
    columns = []
    for heading in dict.fromkeys(heading for row in rows for heading in row):
        if any(cells := [row.get(heading, "") for row in rows]):
            width = max(map(len, [heading, *cells]))
            columns.append([cell.rjust(width) for cell in [heading, *cells]])
    return ("  " + "  ".join(line) for line in zip(*columns, strict=True))


def _peaks(names: Sequence[str], curves: Sequence[Curve]) -> Iterator[str]:
    for name, curve in zip(names, curves, strict=True):
        if peak := curve.peak_rps:
            rate = _with_range(peak, len(curve.loads[0].points))
            yield _about(name, f"the closed-loop peak is {rate} requests/s.")


def _key(cells: Sequence[str], repeats: set[int]) -> Iterator[str]:
    if max(repeats) > 1:
        count = max(repeats) if len(repeats) == 1 else "its"
        yield (
            f"A figure is the median of {count} repeats, with the lowest and the highest in brackets."
            " Counts are totals."
        )
    if any(cell.startswith("-") or "∞" in cell for cell in cells):
        marks = "A dash or ∞" if any("∞" in cell for cell in cells) else "A dash"
        yield f"{marks} marks a figure that falls among unanswered requests, or has no requests behind it."
    if any(_FEW_SAMPLES in cell for cell in cells):
        yield (
            f"{_FEW_SAMPLES} Too few samples: a percentile needs {FEWEST_BEYOND} requests beyond it, so P99.9"
            f" needs {FEWEST_BEYOND * ONE_IN['p999_us']:,}. Measure for longer."
        )


def _warnings(names: Sequence[str], curves: Sequence[Curve]) -> Iterator[str]:
    for name, curve in zip(names, curves, strict=True):
        if rates := "; ".join(_number(load.offered_rps) for load in curve.loads if load.fell_behind):
            yield _about(name, f"the generator fell behind at {rates} requests/s, which adds to the latency.")


def _about(name: str, sentence: str) -> str:
    return f"{name}: {sentence}" if name else sentence[0].upper() + sentence[1:]


def _per_request(points: Sequence[Fields], name: str) -> str:
    if any(point.get(name) is None for point in points):
        return ""
    count, requests = (sum(point[each] for point in points) for each in (name, "completed"))
    return f"{count / requests:.2f}" if requests else "-"


def _median(figure: Spread | None) -> str:
    if figure is None or math.isinf(figure.median):
        return "-"
    return _number(figure.median) + (_FEW_SAMPLES if figure.few_samples else "")


def _with_range(figure: Spread | None, repeats: int) -> str:
    if figure is None or repeats == 1 or math.isinf(figure.low):
        return _median(figure)
    return f"{_median(figure)} ({_number(figure.low)}\N{EN DASH}{_number(figure.high)})"


def _number(value: float) -> str:
    return "∞" if math.isinf(value) else f"{value:,.0f}"
