"""`farseal figures`"""

import shlex
from pathlib import Path

import click

from farseal.command_line.options import FOLDER, as_usage_error
from farseal.command_line.paging_options import credential_option, memnode_option, network_nodes
from farseal.figures.profiles import CURVES, FIGURES, PROFILES, Settings
from farseal.paging import EMBEDDED, Paging, check_command
from farseal.units import TIME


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


def _command(settings: Settings, out: Path) -> str:
    """What makes this folder again, from its parent."""
    words = ["farseal", "figures", "--profile", settings.profile.name]
    if settings.link_delay_ns != settings.profile.link_delay_ns:
        words += ["--link-delay", f"{settings.link_delay_ns / 1000:.10g}us"]
    for url in settings.network_nodes:
        words += ["--memnode", url]
    for program, urls in settings.targets.items():
        for curve, url in urls.items():
            words += ["--target", f"{program}.{curve}".removesuffix(".target") + f"={url}"]
    return shlex.join([*words, "--out", out.resolve().name])


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(FIGURES)), metavar="[NAME]...")
@click.option(
    "--profile",
    type=click.Choice(list(PROFILES)),
    default="quick",
    show_default=True,
    help="About 4 minutes; about 25; or the paper's sizes, for a testbed.",
)
@click.option(
    "--out",
    type=FOLDER,
    default="farseal-figures",
    show_default=True,
    help="Where the plots, the data and the page of claims go.",
)
@click.option("--link-delay", type=TIME, help="Added wire delay.  [default: 3.3us; 0 for the paper profile]")
@memnode_option
@credential_option
@click.option(
    "--target",
    metavar="[APP[.FETCH.ENGINE]=]URL",
    multiple=True,
    help="Measure this server, which is already up, and start none. Repeatable, once for each curve.",
)
def figures(
    names: tuple[str, ...],
    profile: str,
    out: Path,
    link_delay: int | None,
    memnode: tuple[str, ...],
    credential: Path | None,
    target: tuple[str, ...],
) -> None:
    """Measure the paper's figures, and say which of its claims held.

    The names are fig4, fig5, fig6 and ablation; the default is all four. The same command resumes an
    interrupted run, and redraws a finished one without measuring.

    \b
    Example:
      farseal figures fig4 fig5 --profile standard --out my-results
    """
    chosen = [name for name in FIGURES if name in names or not names]
    if link_delay is None:
        link_delay = PROFILES[profile].link_delay_ns
    with as_usage_error():
        check_command(
            "boot", Paging(memnodes=memnode, credential=credential, link_delay_ns=link_delay).words()
        )
    nodes = ",".join(network_nodes(memnode))
    targets = _parse_targets(target, chosen)
    settings = Settings(PROFILES[profile], link_delay, nodes or EMBEDDED, targets, credential=credential)

    from farseal.figures.run import run_figures

    run_figures(chosen, settings, out, _command(settings, out))
