"""`farseal figures`"""

import contextlib
import functools
import shlex
from pathlib import Path
from typing import Any

import click

from farseal.command_line.options import FILE, FOLDER, as_usage_error
from farseal.command_line.paging_options import (
    credential_option,
    memnode_option,
    network_nodes,
    nic_model_option,
)
from farseal.figures.profiles import CURVES, FIGURES, MODEL, PROFILES, Settings, figures_of
from farseal.measuring.faiss_options import METRICS, FaissOptions, check_ending
from farseal.paging import EMBEDDED, Paging, check_command, parse_nic_model
from farseal.units import TIME
from farseal.vectors.endings import is_hdf5

_VECTOR_FILES = ("vectors", "queries", "ground_truth")

# Whether it exists is checked later, and with a testbed on other machines.
_vector_file = functools.partial(click.option, type=FILE, callback=check_ending)


def _parse_targets(texts: tuple[str, ...], figures: list[str]) -> dict[str, dict[str, str]]:
    programs = [panel for figure in figures for panel in FIGURES[figure] if panel in CURVES]
    if texts and not programs:
        raise click.UsageError("--target is for fig5 and fig6; the other figures have no server")
    targets: dict[str, dict[str, str]] = {}
    for text in texts:
        name, _, url = text.rpartition("=")
        if not name and "fig5" in figures and "fig6" in figures:
            raise click.UsageError(f"say what {url} serves: name one figure, or write --target rocksdb={url}")
        program, _, curve = (name or programs[0]).partition(".")
        if program not in programs:
            problem = f"{program!r} is not one of {', '.join(programs)}"
        elif curve and curve not in CURVES[program]:
            problem = f"{curve!r} is not one of {', '.join(CURVES[program])}"
        elif not url.startswith("udp://"):
            problem = f"{url!r} is not an address such as udp://HOST:PORT"
        elif (curve or "target") in targets.get(program, {}):
            problem = f"{name or program} is given twice"
        else:
            targets.setdefault(program, {})[curve or "target"] = url
            continue
        raise click.BadParameter(problem, param_hint="--target")
    return targets


def _command(settings: Settings, testbed: Path | None, out: Path) -> str:
    """What makes this folder again, from its parent."""
    from farseal.figures.defaults import default_link_delay_ns, default_nic_model

    words = ["farseal", "figures", "--profile", settings.profile.name]
    if settings.host != MODEL:
        words += ["--host", settings.host]
    if settings.workers != settings.profile.workers:
        words += ["--workers", str(settings.workers)]
    if settings.nic_model != default_nic_model(settings.profile.name):
        words += ["--nic-model", settings.nic_model or "none"]
    if settings.link_delay_ns != default_link_delay_ns(settings):
        words += ["--link-delay", f"{settings.link_delay_ns / 1000:.10g}us"]
    for url in () if settings.testbed else settings.network_nodes:
        words += ["--memnode", url]
    for program, urls in settings.targets.items():
        for curve, url in urls.items():
            words += ["--target", f"{program}.{curve}".removesuffix(".target") + f"={url}"]
    files = {"testbed": testbed} | {name: getattr(settings.faiss, name) for name in _VECTOR_FILES}
    words += [word for name, path in files.items() if path for word in (_flag(name), str(path))]
    if settings.metric:
        words += ["--metric", settings.metric]
    return shlex.join([*words, "--out", out.resolve().name])


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _refuse_conflicts(profile: str, names: tuple[str, ...], typed: dict[str, Any]) -> None:
    if "map" in names and profile != MODEL:
        raise click.UsageError("map is only for --profile model")
    for name in typed:
        if profile == MODEL and name not in ("workers", "link_delay", "nic_model"):
            raise click.UsageError(f"{_flag(name)} is not for --profile model, which runs in virtual time")
        if "testbed" in typed and name in ("memnode", "credential", "target"):
            raise click.UsageError(f"{_flag(name)} is not for --testbed, which starts every server itself")
    for name, needed in (("queries", "vectors"), ("ground_truth", "queries")):
        if name in typed and needed not in typed and not is_hdf5(typed.get("vectors")):
            raise click.UsageError(f"{_flag(name)} needs the {_flag(needed)} that it is for")


def _given_settings(typed: dict[str, Any], figures: list[str]) -> dict[str, Any]:
    """The fields of Settings that the typed options decide."""
    plain = ("host", "workers", "credential", "metric")
    given: dict[str, Any] = {name: typed[name] for name in plain if name in typed}
    if "link_delay" in typed:
        given["link_delay_ns"] = typed["link_delay"]
    if "nic_model" in typed:
        given["nic_model"] = typed["nic_model"] if any(parse_nic_model(typed["nic_model"])) else None
    if "memnode" in typed:
        given["memnode"] = ",".join(network_nodes(typed["memnode"])) or EMBEDDED
    if "target" in typed:
        given["targets"] = _parse_targets(typed["target"], figures)
    files = {name: typed[name] for name in _VECTOR_FILES if name in typed}
    given |= {name: click.format_filename(path.name) for name, path in files.items()}
    return given | {"faiss": FaissOptions(**files, metric=typed.get("metric"))}


def _check_paging(given: dict[str, Any], saved: Settings | None) -> None:
    nodes = given.get("memnode", saved.memnode if saved else EMBEDDED)
    paging = Paging(
        memnodes=() if nodes == EMBEDDED else nodes.split(","),
        credential=given.get("credential"),
        link_delay_ns=given.get("link_delay_ns"),
        nic_model=given.get("nic_model"),
    )
    with as_usage_error():
        check_command("boot", [*paging.words(), f"workers={given.get('workers', 1)}"])


def _serve_as_agent(_context: click.Context, _option: click.Parameter, is_given: bool) -> None:
    if is_given:
        from farseal.figures.testbed import agent

        agent.serve()


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(FIGURES)), metavar="[NAME]...")
@click.option(
    "--profile",
    type=click.Choice(list(PROFILES)),
    help="About 4 minutes; about 17; the paper's sizes, for a testbed; or in virtual time.  [default: quick]",
)
@click.option(
    "--host",
    type=click.Choice(["unikernel", "linux"]),
    help="Where everything runs.  [default: unikernel where KVM works, else linux]",
)
@click.option(
    "--workers",
    type=int,
    metavar="N",
    help="Of each server.  [default: 1; 8 for the paper and model profiles]",
)
@click.option(
    "--out",
    type=FOLDER,
    default="farseal-figures",
    show_default=True,
    help="Where the plots, the data and the page of claims go.",
)
@click.option("--testbed", type=FILE, help="Run on the three machines that this file names, over ssh.")
@click.option(
    "--testbed-agent",
    is_flag=True,
    hidden=True,
    expose_value=False,
    is_eager=True,
    callback=_serve_as_agent,
    help="What --testbed runs on each machine.",
)
@click.option(
    "--link-delay",
    type=TIME,
    help="Added wire delay.  [default: 3.3us less a NIC model's share; 0 for a testbed or the paper profile]",
)
@nic_model_option
@_vector_file("--vectors", help="FAISS's base, such as bigann_base.bvecs. By default, synthetic.")
@_vector_file("--queries", help="The vectors that FAISS searches for.")
@_vector_file("--ground-truth", help="The queries' true neighbours, such as .ivecs or .ibin.")
@click.option(
    "--metric",
    type=click.Choice(METRICS, case_sensitive=False),
    help="FAISS's.  [default: an HDF5 base's own, or l2]",
)
@memnode_option
@credential_option
@click.option(
    "--target",
    metavar="[APP[.FETCH.ENGINE]=]URL",
    multiple=True,
    help="Measure this server, which is already up, and start none. Repeatable, once for each curve.",
)
def figures(names: tuple[str, ...], profile: str | None, out: Path, **options: Any) -> None:
    """Measure the paper's figures, and say which of its claims held.

    The names are fig4, fig5, fig6, ablation and, for the model, map; the default is all. The same command
    resumes an interrupted run, and redraws a finished one without measuring. Options that are left out take
    the values that the folder was begun with.

    \b
    Example:
      farseal figures fig4 fig5 --profile standard --out my-results
    """
    from farseal.figures.defaults import choose_settings
    from farseal.figures.run import run_figures
    from farseal.figures.site import Site
    from farseal.figures.store import read_run
    from farseal.figures.testbed.file import read_layout
    from farseal.figures.testbed.site import Testbed

    typed = {name: value for name, value in options.items() if value not in (None, ())}
    saved = Settings.from_record(run["settings"]) if (run := read_run(out)) else None
    profile = profile or (saved.profile.name if saved else "quick")
    _refuse_conflicts(profile, names, typed)
    chosen = [name for name in figures_of(profile) if name in names or not names]
    given = _given_settings(typed, chosen)
    _check_paging(given, saved)
    with contextlib.ExitStack() as stack:
        site, testbed = Site(), typed.get("testbed")
        if testbed and (testbed.exists() or not (saved and saved.testbed)):  # a redraw needs no file
            layout = read_layout(testbed)
            site = Testbed(layout, stack)
            given["memnode"] = layout.listen
            given["testbed"] = {role: login.destination for role, login in layout.logins.items()}
        settings = choose_settings(profile, given, saved, site)
        run_figures(chosen, settings, out, _command(settings, testbed, out), site)
