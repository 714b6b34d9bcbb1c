"""Measures the panels that a folder lacks, saving after every repeat."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Sequence

from farseal.errors import FarsealError
from farseal.figures.bound import PAPER_BOUND_US, choose_bound
from farseal.figures.measure_load import achievable_repeat, latency_repeat
from farseal.figures.measure_path import path_repeat
from farseal.figures.profiles import (
    CONTROL,
    FIGURES,
    MAP_PANELS,
    MODEL,
    PATH_PANELS,
    Profile,
    Settings,
    program_of,
)
from farseal.figures.servers import Servers, require_room, servers_for
from farseal.figures.store import Record, Store
from farseal.measuring.sweeping import load_errors_reported
from farseal_loadgen.progress import stage


def panels_of(figures: Sequence[str], settings: Settings) -> list[str]:
    """With --target, a panel of servers is measured only if it has one."""
    panels = [panel for figure in figures for panel in FIGURES[figure]]
    if settings.host == MODEL:
        return panels
    return [panel for panel in panels if panel in PATH_PANELS or _has_curves(panel, settings)]


def _has_curves(panel: str, settings: Settings) -> bool:
    curves = set(servers_for(program_of(panel), settings))
    return bool(curves if panel == program_of(panel) else curves - {CONTROL})


def check_room(panels: Sequence[str], settings: Settings) -> None:
    for panel in panels:
        if panel not in PATH_PANELS:
            share = None if panel == program_of(panel) else max(settings.profile.local_shares)
            for server in servers_for(program_of(panel), settings, share).values():
                require_room(server)


def measure_panel(name: str, settings: Settings, store: Store) -> None:
    panel = store.load(name)
    if settings.host == MODEL:
        _model_panel(name, panel, settings, store)
        return
    if name in PATH_PANELS:
        repeat_until_done(name, panel, settings.profile, store, lambda: path_repeat(name, settings))
        return
    program = program_of(name)
    if name != program and "bound_us" not in panel:
        finished = store.finished_panels()
        if missing := [p for p in panels_of(["fig5"], settings) if p == program_of(p) and p not in finished]:
            raise FarsealError(f"its bound needs the control of {missing[0]}, which is unfinished")
        panel["bound_us"] = choose_bound(finished).us
    panel["experiment"] = dataclasses.asdict(settings.profile.experiments[program])
    measure = latency_repeat if name == program else achievable_repeat
    with (
        load_errors_reported(),
        contextlib.closing(Servers(settings)) as servers,
    ):
        one_repeat = functools.partial(measure, program, settings, servers, panel)
        repeat_until_done(name, panel, settings.profile, store, one_repeat)


def _model_panel(name: str, panel: Record, settings: Settings, store: Store) -> None:
    """It saves no time taken, so that its file is the same on any machine."""
    from farseal.figures.model.repeats import model_repeat

    if name != program_of(name):
        panel["bound_us"] = PAPER_BOUND_US
    panel["seconds"] = 0
    repeats = 1 if name in MAP_PANELS else settings.profile.most_repeats
    with stage(f"modelling {name}") as show:
        while not panel["finished"]:
            panel["repeats"].append(model_repeat(name, settings, panel))
            panel["finished"] = len(panel["repeats"]) >= repeats
            store.save(name, panel)
            show(len(panel["repeats"]) / repeats)


def repeat_until_done(
    name: str, panel: Record, profile: Profile, store: Store, one_repeat: Callable[[], Record]
) -> None:
    allowance = profile.allowance_seconds.get(name, 0)
    resumed = f", from repeat {len(panel['repeats']) + 1}" if panel["repeats"] else ""
    with stage(f"measuring {name}{resumed}") as show:
        while not panel["finished"]:
            start = time.monotonic()
            panel["repeats"].append(one_repeat())
            took = time.monotonic() - start
            panel["seconds"] = round(panel["seconds"] + took, 1)
            done = len(panel["repeats"])
            out_of_time = panel["seconds"] + took > allowance
            panel["finished"] = done >= profile.most_repeats or (
                done >= profile.fewest_repeats and out_of_time
            )
            store.save(name, panel)
            show(done / max(profile.fewest_repeats, min(profile.most_repeats, allowance / max(took, 1e-3))))
