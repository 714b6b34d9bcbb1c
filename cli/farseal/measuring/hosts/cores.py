"""How a server, its RNIC and the load generator share the machine's cores."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from farseal.placement import place


class Cores(NamedTuple):
    generator: list[int]
    rnic: list[int]  # one for each of its threads
    server: list[int]  # for all of a guest's QEMU, whichever kernel it runs
    all_but_generator: list[int]  # for `farseal run`, whose supervisor places its own threads


@functools.cache
def allowed_cores() -> list[int]:
    """As they were before generator_on() narrowed them."""
    return sorted(os.sched_getaffinity(0))


def share(cores: Sequence[int], workers: int, rnic_threads: int | None) -> Cores:
    """Cores go first to the guest's CPUs, then to the generator, the RNIC and QEMU's own threads."""
    spare = len(cores) - workers
    if spare < 2:
        generator, server = list(cores[:1]), list(cores[1:] or cores)
        return Cores(generator, generator * (rnic_threads or 1), server, server)
    generator = list(cores[: max(spare // 3, 1)])
    rest = list(cores[len(generator) :])
    for_qemu = workers + (1 if spare > 2 else 0)
    # Requests reach the guest by QEMU's NIC, so the RNIC needs no thread for them.
    wanted = rnic_threads or max(len(place(rest, workers).rnic_cpus) - 1, 1)
    return Cores(generator, place(rest, for_qemu, wanted).rnic_cpus, rest[-for_qemu:], rest)


@contextlib.contextmanager
def generator_on(cores: Sequence[int]) -> Iterator[None]:
    """Confines this thread, and so the threads that it starts within the block."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
