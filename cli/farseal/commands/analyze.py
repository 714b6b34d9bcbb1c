"""`farseal analyze`"""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from farseal.files.output_file import check_replaceable, replacing
from farseal.files.overwrites import refuse_overwrites
from farseal.paging import option_table
from farseal.units import KIB, MIB, format_size
from farseal_loadgen.progress import stage

if TYPE_CHECKING:
    from farseal.tracing.miss_curve import MissCurve
    from farseal.tracing.trace import Trace

_PAGE_BYTES = 4096
_PLOT_KINDS = ("png", "pdf", "svg")
_TRACED_SHARE = 25  # of the far memory, for a trace that is worth replaying
_POLICIES = option_table()["eviction"].choices


def _as_option(size: int) -> str:
    size = max(size, option_table()["local"].least)
    return f"--local {math.ceil(size / MIB)}M" if size >= 16 * MIB else f"--local {math.ceil(size / KIB)}K"


def _findings(trace: "Trace", curve: "MissCurve", policy: str) -> dict[str, Any]:
    from farseal.tracing.trace import FAULTS, Kind

    knee = curve.knee(policy)
    return {
        "format": 1,
        "local_bytes": trace.cap_pages * _PAGE_BYTES,
        "peak_far_bytes": curve.peak_pages * _PAGE_BYTES,
        "seconds": trace.seconds,
        "stalled_seconds": int(trace.of(*FAULTS)["wait_ns"].sum()) / 1e9,
        "events": {kind.name.lower(): int((trace.records["kind"] == kind).sum()) for kind in Kind if kind},
        "estimates": [
            {
                "local_bytes": cap * _PAGE_BYTES,
                "misses": {name: each[place] for name, each in curve.misses.items()},
            }
            for place, cap in enumerate(curve.caps)
        ],
        "knee_bytes": None if knee is None else curve.caps[knee] * _PAGE_BYTES,
    }


def _advice(found: dict[str, Any], policy: str) -> list[str]:
    peak = found["peak_far_bytes"]
    lines = [f"Everything fits in {_as_option(peak)}."]
    if knee := found["knee_bytes"]:
        [misses] = (row["misses"][policy] for row in found["estimates"] if row["local_bytes"] == knee)
        lines.append(f"Choose {_as_option(knee)} for about {misses:,} misses. Beyond that, memory buys less.")
    elif len(found["estimates"]) > 2:
        lines.append("Misses fall about evenly until then, so choose as much as you can spare.")
    small = max(peak // _TRACED_SHARE, option_table()["local"].least)
    if found["local_bytes"] > 2.5 * small or found["events"]["prefetch"]:
        lines.append(f"For better estimates, record a trace with {_as_option(small)} --prefetch none.")
    return lines


def _report(found: dict[str, Any], policy: str) -> None:
    events = found["events"]
    click.echo(
        f"Measured: {found['seconds']:.2f} s with {format_size(found['local_bytes'])} of "
        f"{format_size(found['peak_far_bytes'])} local. "
        f"Faults waited {found['stalled_seconds']:.2f} s for the pager.\n"
        f"  {events['miss']:,} misses, {events['fill']:,} first touches, {events['write']:,} first writes, "
        f"{events['wait'] + events['needless']:,} other faults\n"
        f"  {events['prefetch']:,} pages prefetched, {events['evict']:,} evicted\n"
    )
    if found["estimates"]:
        click.echo(
            "Estimated misses, without prefetch. A trace has no hits, so these replay only its faults."
        )
        click.echo(f"{'--local':>12}{'share':>7}{policy:>14}{'LRU':>14}{'optimum':>14}")
        for row in found["estimates"]:
            counts = "".join(f"{count:>14,}" for count in row["misses"].values())
            share = row["local_bytes"] / found["peak_far_bytes"]
            click.echo(f"{format_size(row['local_bytes']):>12}{share:>7.0%}{counts}")
        click.echo()
    click.echo("\n".join(_advice(found, policy)))


@click.command()
@click.argument("recorded", metavar="TRACE", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The plot: a .png, .pdf or .svg file.  [default: TRACE.png]",
)
@click.option(
    "--eviction",
    type=click.Choice(_POLICIES),
    default=_POLICIES[0],
    show_default=True,
    help="The policy to set beside LRU and the optimum.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of a table.")
def analyze(recorded: Path, output: Path | None, eviction: str, as_json: bool) -> None:
    """Plot a trace's faults, and say what --local to choose.

    The misses at other caps are estimates. They need a trace with a small cap and no prefetch.

    \b
    Example:
      sudo farseal run --local 8M --prefetch none --trace sort.npy -- sort -o sorted lines
      sudo farseal analyze sort.npy
    """
    from farseal.tracing import miss_curve, plot, trace

    output = output or recorded.with_name(f"{recorded.name}.png")
    if (kind := output.suffix[1:].lower()) not in _PLOT_KINDS:
        raise click.UsageError(f"the plot's name must end with .{', .'.join(_PLOT_KINDS)}")
    refuse_overwrites(inputs=[recorded], options={"output": output})
    check_replaceable(output, "a plot")
    with stage("replaying the trace"):
        loaded = trace.read(recorded)
        curve = miss_curve.estimate(loaded.accesses(), loaded.cap_pages, eviction)
        image = plot.render(loaded, curve, kind)
    with replacing(output) as file:
        file.write(image)
    found = _findings(loaded, curve, eviction)
    if as_json:
        click.echo(json.dumps(found))
    else:
        _report(found, eviction)
        click.echo(f"The plot is in {output}.")
