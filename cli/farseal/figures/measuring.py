"""Measures the panels that a folder lacks, saving after every repeat."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Sequence

from farseal.errors import FarsealError
from farseal.figures.bound import PAPER_BOUND_US, choose_bound, round_up_bound
from farseal.figures.measure_load import achievable_repeat, floor_us, latency_repeat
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
from farseal.figures.site import Site
from farseal.figures.store import Panels, Record, Store
from farseal.figures.turns import Servers
from farseal.measuring.subject import load_errors_reported
from farseal_loadgen.progress import stage

_ROOM_ABOVE_FLOOR = 1.5


def panels_of(figures: Sequence[str], settings: Settings) -> list[str]:
    """With --target, a panel of servers is measured only if it has one."""
    panels = [panel for figure in figures for panel in FIGURES[figure]]
    return [
        panel
        for panel in panels
        if not settings.targets or panel in PATH_PANELS or _has_target(panel, settings)
    ]


def _has_target(panel: str, settings: Settings) -> bool:
    curves = set(settings.targets.get(program_of(panel), ()))
    return bool(curves if panel == program_of(panel) else curves - {CONTROL})


def measure_panel(name: str, settings: Settings, store: Store, site: Site) -> None:
    panel = store.load(name)
    if settings.host == MODEL:
        _model_panel(name, panel, settings, store)
        return
    if name in PATH_PANELS:
        repeat_until_done(name, panel, settings.profile, store, lambda: site.path_repeat(name, settings))
        return
    program = program_of(name)
    panel["experiment"] = dataclasses.asdict(settings.profile.experiments[program])
    with load_errors_reported(), contextlib.closing(Servers(settings, site)) as servers:

        def one_repeat() -> Record:
            if name == program:
                return latency_repeat(program, settings, servers, panel)
            if "bound_us" not in panel:
                _set_bound(program, settings, servers, panel, store.finished_panels())
            return achievable_repeat(program, settings, servers, panel)

        repeat_until_done(name, panel, settings.profile, store, one_repeat)


def _set_bound(program: str, settings: Settings, servers: Servers, panel: Record, finished: Panels) -> None:
    """Clear of the control's noise and of the servers' own P99.9 at light load, or luck would decide."""
    if missing := [p for p in panels_of(["fig5"], settings) if p == program_of(p) and p not in finished]:
        raise FarsealError(f"its bound needs the control of {missing[0]}, which is unfinished")
    panel["floor_us"] = floor_us(program, settings, servers)
    least = max(choose_bound(finished).us, _ROOM_ABOVE_FLOOR * panel["floor_us"])
    panel["bound_us"] = round_up_bound(least)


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
