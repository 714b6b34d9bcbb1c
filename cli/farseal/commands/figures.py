"""`farseal figures`"""

import dataclasses
import shlex
from pathlib import Path

import click

from farseal.command_line.options import FOLDER, as_usage_error
from farseal.command_line.paging_options import credential_option, memnode_option, network_nodes
from farseal.figures.profiles import CURVES, FIGURES, MODEL, PROFILES, Profile, Settings, figures_of
from farseal.guests.accelerator import choose_accelerator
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


def _default_link_delay_ns(profile: Profile, nic_model: str | None) -> int:
    return profile.link_delay_ns - (1228 if nic_model else 0)


def _new_settings(name: str, host: str | None) -> Settings:
    """Those of a new folder, before the other options."""
    profile = PROFILES[name]
    if name == MODEL:
        return Settings(
            profile,
            _default_link_delay_ns(profile, "paper"),
            host=MODEL,
            workers=profile.workers,
            nic_model="paper",
        )
    accelerator = choose_accelerator()
    host = host or ("unikernel" if accelerator == "kvm" else "linux")
    return Settings(
        profile,
        profile.link_delay_ns,
        host=host,
        workers=profile.workers,
        accelerator=accelerator if host == "unikernel" else None,
    )


def _command(settings: Settings, out: Path) -> str:
    """What makes this folder again, from its parent."""
    words = ["farseal", "figures", "--profile", settings.profile.name]
    if settings.host != MODEL:
        words += ["--host", settings.host]
    if settings.workers != settings.profile.workers:
        words += ["--workers", str(settings.workers)]
    if settings.link_delay_ns != _default_link_delay_ns(settings.profile, settings.nic_model):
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
    help="About 4 minutes; about 18; the paper's sizes, for a testbed; or in virtual time.  [default: quick]",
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
    profile: str | None,
    host: str | None,
    workers: int | None,
    out: Path,
    link_delay: int | None,
    memnode: tuple[str, ...],
    credential: Path | None,
    target: tuple[str, ...],
) -> None:
    """Measure the paper's figures, and say which of its claims held.

    The names are fig4, fig5, fig6, ablation and, for the model, map; the default is all. The same command
    resumes an interrupted run, and redraws a finished one without measuring. Options that are left out take
    the values that the folder was begun with.

    \b
    Example:
      farseal figures fig4 fig5 --profile standard --out my-results
    """
    from farseal.figures.run import run_figures
    from farseal.figures.store import read_run

    saved = read_run(out)
    settings = Settings.from_record(saved["settings"]) if saved else _new_settings(profile or "quick", host)
    if profile not in (None, settings.profile.name):
        settings = dataclasses.replace(settings, profile=PROFILES[profile])
    if settings.profile.name == MODEL:
        for option, value in {"host": host, "target": target, "memnode": memnode}.items():
            if value:
                raise click.UsageError(f"--{option} is not for --profile model, which runs in virtual time")
    elif "map" in names:
        raise click.UsageError("map is only for --profile model")
    chosen = [name for name in figures_of(settings.profile.name) if name in names or not names]
    given = {
        "host": host,
        "workers": workers,
        "link_delay_ns": link_delay,
        "memnode": (",".join(network_nodes(memnode)) or EMBEDDED) if memnode else None,
        "targets": _parse_targets(target, chosen) or None,
        "credential": credential,
    }
    settings = dataclasses.replace(
        settings, **{name: value for name, value in given.items() if value is not None}
    )
    paging = Paging(
        memnodes=settings.network_nodes, credential=credential, link_delay_ns=settings.link_delay_ns
    )
    with as_usage_error():
        check_command("boot", [*paging.words(), f"workers={settings.workers}"])
    run_figures(chosen, settings, out, _command(settings, out))
