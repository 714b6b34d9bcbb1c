"""`farseal bench guest`: a miss in the unikernel, over its NIC and in Linux's swap, and the time to boot."""

import contextlib
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator

import click

from farseal import child, native
from farseal.benchmarks import guest_connections, guest_linux, guest_network
from farseal.benchmarks.guest_reader import PAGE_BYTES, PAGES_PER_LOCAL_PAGE, Reader
from farseal.benchmarks.programs import Cases
from farseal.errors import FarsealError
from farseal.guests import soft_roce, swap_guest
from farseal.guests.accelerator import choose_accelerator
from farseal.measuring.drift import without_drift
from farseal.node import ComputeNode
from farseal.paging import Paging
from farseal.units import MIB

_ENGINES = ("rnic", "aesni")
_IS_ENCRYPTED = {"linux.swap": False, "linux.dmcrypt": True}

# Less than for the other cases, since an emulated memory node is slow.
_NETWORK_BYTES = 20 * MIB
_NETWORK_READS = 1000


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


def _ns_per_miss(reader: Reader, reads: int) -> float:
    batch = reader.read_mostly_missing(reads)
    return batch.ns / batch.misses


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
                samples[case].append(_ns_per_miss(reader, reads))
    return without_drift(samples, statistics.geometric_mean)


def _network_costs(pages: int, reads: int, repeats: int, accelerator: str) -> dict[str, float]:
    try:
        soft_roce.check_machine()
        if feature := native.features_off().get("rdma"):
            raise native.FeatureOffError(feature)
    except FarsealError as error:
        click.echo(f"farseal: leaving out tcp and roce: {error}", err=True)
        return {}
    return guest_network.miss_costs(pages, reads, repeats, accelerator)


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
    costs |= _network_costs(_NETWORK_BYTES // PAGE_BYTES, min(reads, _NETWORK_READS), repeats, accelerator)
    costs |= guest_connections.request_costs(reads // 2, min(repeats, 5))
    results = {case: (ns, "ns") for case, ns in costs.items()} | {"boot": (statistics.median(boots), "ms")}
    return {
        case: {"value": round(value, 1), "unit": unit, "accelerator": accelerator}
        for case, (value, unit) in results.items()
    }
