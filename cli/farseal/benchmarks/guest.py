"""`farseal bench guest`: a miss in the unikernel beside one in Linux's swap, and the time to boot."""

import contextlib
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator

import click

from farseal import child, native
from farseal.benchmarks import guest_linux
from farseal.benchmarks.guest_reader import PAGE_BYTES, PAGES_PER_LOCAL_PAGE, Reader
from farseal.benchmarks.programs import Cases
from farseal.errors import FarsealError
from farseal.guests import swap_guest
from farseal.guests.accelerator import choose_accelerator
from farseal.measuring.drift import without_drift
from farseal.node import ComputeNode
from farseal.paging import Paging
from farseal.units import MIB

_ENGINES = ("rnic", "aesni")
_IS_ENCRYPTED = {"linux.swap": False, "linux.dmcrypt": True}
_SETTLE_SECONDS = 0.06  # the guest that was measured last may spin for 50 ms before it sleeps

# Four reads in five should miss. Outside this range, the count is wrong or the memory limit is not enforced.
_MISS_SHARES = (0.7, 0.9)


@contextlib.contextmanager
def _unikernel(pages: int, accelerator: str, crypto: str) -> Iterator[Reader]:
    argv = [str(native.built("libexec/bench-guest")), str(pages)]
    paging = Paging(local_bytes=pages // PAGES_PER_LOCAL_PAGE * PAGE_BYTES, crypto=crypto)
    stream, guest_end = socket.socketpair()
    streams = (guest_end.fileno(), guest_end.fileno(), 2)
    with (
        stream,
        guest_end,
        ComputeNode("unikernel", argv, paging, streams=streams, accelerator=accelerator) as node,
    ):

        def misses() -> int:
            """Neither a fault that reads nothing nor a page that is read ahead is a miss."""
            counters = node.counters()
            return counters["fetches"] - counters["prefetches"]

        yield Reader(stream, node.check_alive, misses)


def _ns_per_miss(case: str, reader: Reader, reads: int) -> float:
    time.sleep(_SETTLE_SECONDS)
    ns, misses = reader.read(reads)
    if not _MISS_SHARES[0] <= misses / reads <= _MISS_SHARES[1]:
        raise FarsealError(f"{case} counted {misses:,} misses in {reads:,} reads, with a fifth of it local")
    return ns / misses


def _possible_baselines() -> list[str]:
    try:
        swap_guest.check_machine()
    except FarsealError as error:
        click.echo(f"farseal: leaving out {' and '.join(_IS_ENCRYPTED)}: {error}", err=True)
        return []
    return list(_IS_ENCRYPTED)


def _miss_costs(
    pages: int, reads: int, repeats: int, accelerator: str, baselines: list[str]
) -> dict[str, float]:
    with contextlib.ExitStack() as stack:
        linux = {
            case: stack.enter_context(guest_linux.started(pages, accelerator, _IS_ENCRYPTED[case]))
            for case in baselines
        }
        readers = {crypto: stack.enter_context(_unikernel(pages, accelerator, crypto)) for crypto in _ENGINES}
        readers |= {case: each.reader for case, each in linux.items()}
        for reader in readers.values():
            reader.read(2 * pages // PAGES_PER_LOCAL_PAGE)  # leaves a random fifth local, and nothing dirty
        for each in linux.values():
            each.check_disk()
        samples: dict[str, list[float]] = {case: [] for case in readers}
        for _ in range(repeats):
            for case, reader in readers.items():
                samples[case].append(_ns_per_miss(case, reader, reads))
    return without_drift(samples, statistics.geometric_mean)


def _boot_ms() -> float:
    argv = [*native.command(), "boot", "--", str(native.built("libexec/bench-guest-hello"))]
    start = time.monotonic()
    with child.start(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            line = process.stdout.readline()
            elapsed = time.monotonic() - start
            status = process.wait()
        finally:
            process.kill()
    if line != b"hello\n" or status != 0:
        raise FarsealError(f"`farseal boot` printed {line!r} and ended with status {status}")
    return elapsed * 1000


def run(data_bytes: int = 160 * MIB, reads: int = 4000, repeats: int = 15) -> Cases:
    baselines = _possible_baselines()
    accelerator = choose_accelerator()
    boots = [_boot_ms() for _ in range(1 + repeats)][1:]  # the first boot fills the host's caches
    costs = _miss_costs(data_bytes // PAGE_BYTES, reads, repeats, accelerator, baselines)
    results = {case: (ns, "ns") for case, ns in costs.items()} | {"boot": (statistics.median(boots), "ms")}
    return {
        case: {"value": round(value, 1), "unit": unit, "accelerator": accelerator}
        for case, (value, unit) in results.items()
    }
