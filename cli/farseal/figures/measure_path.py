"""One repeat of a panel that times the secure path alone."""

from farseal.benchmarks import programs
from farseal.figures.profiles import Settings
from farseal.figures.store import Record


def path_repeat(mode: str, settings: Settings) -> Record:
    credential = [str(settings.credential)] if settings.credential else []
    return programs.run("path", mode, str(settings.link_delay_ns), settings.memnode, *credential)
