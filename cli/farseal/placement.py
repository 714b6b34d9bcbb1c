"""How a compute node's workers and its RNIC's threads share the machine's cores."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from farseal.paging import option_table

WORKERS_PER_RNIC_THREAD = 4


class Placement(NamedTuple):
    rnic_cpus: list[int]  # a core for each of the RNIC's threads
    worker_cpus: list[int]  # empty if the machine has only one core


def place(cpus: Sequence[int], workers: int, rnic_threads: int | None = None) -> Placement:
    """The workers get the last cores, and the RNIC the first. Forced threads share what is left."""
    spare = max(len(cpus) - workers, 1)
    if rnic_threads is None:
        wanted = 1 + math.ceil(workers / WORKERS_PER_RNIC_THREAD)  # one is for requests
        rnic_threads = min(wanted, spare, option_table()["rnic-threads"].most)
    return Placement([cpus[thread % spare] for thread in range(rnic_threads)], list(cpus[spare:]))
