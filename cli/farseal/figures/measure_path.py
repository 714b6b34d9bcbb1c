"""One repeat of a panel that times the secure path alone."""

from farseal import bench_native
from farseal.figures.store import Record


def path_repeat(mode: str, link_delay_ns: int) -> Record:
    return bench_native.run("path", mode, str(link_delay_ns))
