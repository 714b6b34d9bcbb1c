"""`farseal bench`"""

import functools
import importlib
import json
from pathlib import Path
from typing import Any

import click

from farseal import machine
from farseal.benchmarks import programs
from farseal.benchmarks.real_programs import plan
from farseal.benchmarks.real_programs.workloads import WORKLOADS
from farseal.files import scratch
from farseal_loadgen.progress import stage

Cases = dict[str, dict[str, float | str]]

_ENGINES = ("vaes", "aesni", "rnic")

# Each benchmark's headline ratios, as (numerator, denominator).
_RATIOS = {
    "seal": [("seal.baseline", "seal.vaes"), ("open.baseline", "open.vaes")],
    "fault": [
        ("sealed", "floor"),
        ("sealed", "plain"),
        *((case, "sealed") for case in ("threads", "tree", "tree.small_cache")),
        ("signal", "signal.unchecked"),
        ("dirty.sealed", "dirty.floor"),
        *((case, f"pair.{case}") for case in ("floor", "threads", "signal.unchecked")),
    ],
    "yield": [
        *((f"yield.{delay}", f"busy.{delay}") for delay in ("3us", "25us")),
        *((f"unikernel.yield.{delay}", f"unikernel.busy.{delay}") for delay in ("0us", "25us")),
        ("unikernel.idle.yield.0us", "unikernel.idle.busy.0us"),
    ],
    "scan": [("none", "prefetch"), ("triad.none", "triad.prefetch"), ("random.prefetch", "random.none")],
    "path": [
        ("yield.rnic", "busy.rnic"),
        *(("yield.auto", f"yield.{engine}") for engine in _ENGINES),
        *(("idle.auto", f"idle.{engine}") for engine in _ENGINES),
    ],
    "model": [
        (f"{policy}.{engine}.modelled", f"{policy}.{engine}.measured")
        for policy in ("busy", "yield")
        for engine in (*_ENGINES, "auto")
    ],
    "rocksdb": [
        ("auto", "plain"),
        *(("auto", f"{fetch}.{engine}") for fetch in ("busy", "yield") for engine in _ENGINES),
    ],
    "tcp": [("read.sealed", "read.floor"), ("stream.sealed", "stream.floor")],
    "forward": [(f"{link}.peak.forwarded", f"{link}.peak.straight") for link in ("card", "shm", "tcp")],
    "run": [
        ("sealed", "floor"),
        ("dirty.sealed", "dirty.floor"),
        *((case, f"pair.{case}") for case in ("floor", "sealed")),
        *((f"{case}.run", f"{case}.plain") for case in ("fits", "map", "spawn")),
    ],
    "scale": [("miss.10g", "miss.1g"), ("metadata.10g", "metadata.1g")],
    "alloc": [
        *(
            (f"{prefix}ops.{design}", f"{prefix}ops.static")
            for prefix in ("", "kv.")
            for design in ("rpc", "onesided")
        ),
        *(
            (f"blocks.{call}.{size}.sealed", f"blocks.{call}.{size}.plain")
            for size in ("64", "1m")
            for call in ("read", "write")
        ),
    ],
    "handoff": [("copied", "plain"), ("channel", "copied"), ("channel", "shared_node")],
    "rpc": [
        *((f"{case}.smt", f"{case}.tls") for case in ("rate", "rtt")),
        ("rate.smt", "rate.tls_pipelined"),
        ("loss_p999.tls", "loss_p999.smt"),
        ("setup.0rtt", "setup.1rtt"),
    ],
    "gateway": [
        ("gcm", "ctr"),
        ("pair", "pair_ctr"),
        *(("dataplane", case) for case in ("serial", "gcrypt", "plain")),
    ],
    "load": [
        ("generator", "floor"),
        ("plain_server.generator", "plain_server.floor"),
        ("generator", "no_offload.floor"),
        ("poisson", "no_offload.floor"),
    ],
    "redis": [
        (f"{command}.{depth}.{ours}", f"{command}.{depth}.tool")
        for command in ("get", "set")
        for depth in ("depth1", "depth4", "depth16")
        for ours in ("generator", "poisson")
    ],
    "disk": [
        (f"{request}.depth{depth}.{ours}", f"{request}.depth{depth}.{baseline}")
        for ours, baseline in (("sealed", "forwarded"), ("replicated", "forwarded"), ("sealed", "local"))
        for request in ("read", "write")
        for depth in (1, 32)
    ],
    "guest": [
        *((linux, ours) for linux in ("linux.dmcrypt", "linux.swap") for ours in ("rnic", "aesni")),
        *((f"roce{variant}", f"tcp{variant}") for variant in ("", ".plain", ".wall", ".plain.wall")),
        *((f"{way}.1000", f"{way}.10") for way in ("loopback", "nic")),
    ],
}

# Each one's module and function. The rest are native programs.
_IN_PYTHON = {
    **{
        name: (name, "run")
        for name in ("rocksdb", "model", "load", "redis", "run", "guest", "gateway", "disk")
    },
    "yield": ("yielding", "run"),
    "scale": ("run", "scale"),
}


def _measure(name: str) -> Cases:
    if name in _IN_PYTHON:
        module, function = _IN_PYTHON[name]
        return dict(getattr(importlib.import_module(f"farseal.benchmarks.{module}"), function)())
    return dict(programs.run(name)["cases"])


def _print_json(name: str, cases: Cases) -> None:
    click.echo(json.dumps({"bench": name, "format": 1, "machine": machine.describe(), "cases": cases}))


def _real_programs(given: dict[str, Any], as_json: bool) -> None:
    from farseal.benchmarks.real_programs import measuring, tables

    quick: dict[str, Any] = {"rounds": 1, "is_small": True} if programs.QUICK else {}
    wanted = plan.Plan(**quick | given)
    if wanted.beside and not set(wanted.parts) & set(plan.NODES):
        raise click.UsageError("--beside is for the parts embedded and tcp")
    possible = measuring.possible(wanted)
    with scratch.for_temporary_files():
        cases = measuring.run(possible)
    if as_json:
        _print_json("programs", cases)
    else:
        click.echo(tables.text(possible, cases))


def _without_repeats(_context: click.Context, _option: click.Parameter, values: tuple[Any, ...]) -> list[Any]:
    return list(dict.fromkeys(values))


_list_option = functools.partial(click.option, multiple=True, callback=_without_repeats)


@click.command()
@click.argument("name", type=click.Choice([*_RATIOS, "programs"]))
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of a table.")
@_list_option(
    "--program",
    "programs",
    type=click.Choice(list(WORKLOADS)),
    metavar="NAME",
    help=f"Only this one of {', '.join(WORKLOADS)}. Repeatable.",
)
@_list_option(
    "--share",
    "shares",
    type=click.IntRange(1, 100),
    metavar="PERCENT",
    help=f"How much is local. Repeatable.  [default: {', '.join(map(str, plan.SHARES))}]",
)
@_list_option(
    "--part",
    "parts",
    type=click.Choice(plan.PARTS),
    help="Only this: Farseal on either node, Linux swap's counts, or both timed in a guest. Repeatable.",
)
@click.option(
    "--rounds",
    type=click.IntRange(1),
    metavar="N",
    help=f"Runs of each timed case.  [default: {plan.ROUNDS}]",
)
@click.option(
    "--beside",
    type=click.Path(exists=True, dir_okay=False, executable=True, path_type=Path),
    help="Another build's `farseal` command, to time in turns with this one.",
)
def bench(name: str, as_json: bool, **options: Any) -> None:
    """Run a benchmark beside its baselines.

    Every option but --json is for the benchmark `programs`.

    \b
    Examples:
      farseal bench seal
      sudo farseal bench programs --program sort --share 20 --part embedded
    """
    given = {option: value for option, value in options.items() if value}
    if name == "programs":
        _real_programs(given, as_json)
        return
    if given:
        raise click.UsageError("every option but --json is for `farseal bench programs`")
    with stage(f"measuring {name}"), scratch.for_temporary_files():
        cases = _measure(name)
    if as_json:
        _print_json(name, cases)
        return
    for case, result in cases.items():
        if case.startswith("setting.") and not case.endswith(".4096"):
            continue  # the gateway has hundreds, which the JSON keeps
        places = 3 if result["unit"] in ("ratio", "%", "ms", "us", "s", "x") else 0
        click.echo(f"{case:<32}{float(result['value']):>12,.{places}f} {result['unit']}")
    click.echo()
    width = max(32, *(len(f"{top} / {bottom}") for top, bottom in _RATIOS[name]))
    for top, bottom in _RATIOS[name]:
        if top in cases and bottom in cases:
            ratio = float(cases[top]["value"]) / float(cases[bottom]["value"])
            click.echo(f"{top + ' / ' + bottom:<{width}}{ratio:>12.2f}")
