"""What a compute node must have for a run, and what a run does without."""

import shutil
from collections.abc import Collection, Sequence

import click

from farseal import machine
from farseal.errors import FarsealError
from farseal.figures.profiles import ENGINES, PATH_PANELS, Settings, program_of
from farseal.figures.servers import Server, servers_for
from farseal.figures.store import Record
from farseal.guests.accelerator import choose_accelerator
from farseal.guests.qemu import QEMU

USABLE_SHARE_OF_RAM = 0.85


def survey() -> Record:
    """The facts of this machine, which the functions below judge."""
    return {
        "machine": machine.describe(),
        "accelerator": choose_accelerator(),
        "has_qemu": bool(shutil.which(QEMU)),
        "engines": [engine for engine in ENGINES if machine.has_engine(engine)],
    }


def usable_bytes(facts: Record) -> int:
    return int(USABLE_SHARE_OF_RAM * facts["machine"]["ram_bytes"])


def engines(facts: Record, settings: Settings) -> set[str]:
    """An emulated guest has QEMU's CPU, which has no VAES."""
    return set(ENGINES) - {"vaes"} if settings.accelerator == "tcg" else set(facts["engines"])


def servers_of(panels: Sequence[str], settings: Settings, engines: Collection[str]) -> list[Server]:
    """Every server that those panels load."""
    return [
        server
        for panel in panels
        if panel not in PATH_PANELS
        for share in ([None] if panel == program_of(panel) else settings.profile.local_shares)
        for server in servers_for(program_of(panel), settings, engines, share).values()
    ]


def _starts_servers(panels: Sequence[str], settings: Settings) -> bool:
    return not settings.targets and any(panel not in PATH_PANELS for panel in panels)


def host_problems(facts: Record, panels: Sequence[str], settings: Settings, name: str) -> list[str]:
    """`name` is what messages call the compute node."""
    problems = []
    cores = facts["machine"]["cores"]
    if _starts_servers(panels, settings) and settings.workers > cores:
        problems.append(
            f"{settings.workers} workers need a core each and one more for the RNIC, and {name} has {cores};"
            " lower --workers"
        )
    if settings.host == "unikernel" and (not settings.targets or set(panels) & set(PATH_PANELS)):
        if not facts["has_qemu"]:
            problems.append(f"{name} has no {QEMU} in its PATH; install QEMU, or give --host linux")
        if settings.accelerator == "kvm" != facts["accelerator"]:
            problems.append(f"this folder was begun under KVM, which no longer works on {name}")
        if settings.accelerator == "tcg" and settings.profile.name == "paper":
            problems.append(
                f"KVM does not work on {name}, and an emulated guest would take days at the paper's sizes;"
                " see what `farseal doctor` says there, or give --host linux"
            )
    return problems


def refuse(problems: Sequence[str]) -> None:
    if len(problems) > 1:
        raise FarsealError("\n  - ".join([f"nothing was measured, for {len(problems)} reasons:", *problems]))
    if problems:
        raise FarsealError(problems[0])


def warn(facts: Record, panels: Sequence[str], settings: Settings, name: str) -> None:
    """Says what the run goes without."""
    warnings = []
    if settings.accelerator == "tcg":
        warnings.append("the guest is emulated, so its times are QEMU's, and it has no VAES")
    elif lacking := [engine for engine in ENGINES if engine not in facts["engines"]]:
        warnings.append(f"the CPU of {name} cannot run {' or '.join(lacking)}, so those curves are left out")
    if settings.profile.name == "paper" and settings.host == "linux" and facts["accelerator"] != "kvm":
        warnings.append(f"KVM does not work on {name}, so this measures the Linux host and not the unikernel")
    if _starts_servers(panels, settings) and settings.workers == facts["machine"]["cores"]:
        warnings.append(
            f"the workers take every core of {name} and the RNIC has none of its own,"
            " so the results show mostly Linux's scheduler"
        )
    for warning in warnings:
        click.echo(f"farseal: {warning}", err=True)
