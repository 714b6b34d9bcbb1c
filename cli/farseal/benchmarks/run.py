"""`farseal bench run` and `farseal bench scale`: the cost of a miss in an unmodified program."""

import contextlib
import os
import random
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from farseal import child, jobs, machine, native
from farseal.benchmarks.programs import QUICK, Cases
from farseal.commands.run import supervisor_command
from farseal.errors import FarsealError
from farseal.measuring.drift import without_drift
from farseal.paging import Paging
from farseal.units import GIB, MIB

_PAGE = 4096


class _Reader:
    """bench/run.cc, as a floor or under the supervisor."""

    def __init__(self, process: "subprocess.Popen[bytes]", is_floor: bool, pages: int) -> None:
        self._process, self._is_floor, self._pages = process, is_floor, pages
        self._ask()

    def _ask(self) -> tuple[int, int]:
        assert self._process.stdin
        assert self._process.stdout
        if self._is_floor:
            self._process.send_signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(b"\n")
        if not (line := self._process.stdout.readline()):
            raise FarsealError(f"the benchmark ended with status {self._process.wait()}")
        if self._is_floor:
            self._process.send_signal(signal.SIGSTOP)  # its handler may be spinning
        ns, misses = map(int, line.split())
        return ns, misses

    def _misses(self) -> int:
        return self._counter("fetches") - self._counter("prefetches")

    def _counter(self, name: str) -> int:
        if not (reading := jobs.read(self._process.pid)):
            raise FarsealError("the supervisor does not answer")
        return int(reading["counters"][name])

    def ns_per_miss(self) -> float:
        time.sleep(0.002)
        before = 0 if self._is_floor else self._misses()
        ns, misses = self._ask()
        return ns / (misses if self._is_floor else self._misses() - before)

    def ns_per_operation(self) -> float:
        ns, operations = self._ask()
        return ns / operations

    def metadata_per_page(self) -> float:
        return self._counter("metadata_bytes") / self._pages


@contextlib.contextmanager
def _reader(role: str, size: int, work: str = "clean") -> Iterator[_Reader]:
    argv = [str(native.built("libexec/bench-run")), role, work, str(size // _PAGE)]
    if role == "reader":
        argv = supervisor_command(Paging(local_bytes=size // 5), argv)
    with child.start(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            yield _Reader(process, role != "reader", size // _PAGE)
        finally:
            process.send_signal(signal.SIGTERM if role == "reader" else signal.SIGKILL)


def _medians(samplers: Mapping[str, Callable[[], float]], repeats: int) -> dict[str, float]:
    rounds = [{name: sample() for name, sample in samplers.items()} for _ in range(1 if QUICK else repeats)]
    samples = {name: [each[name] for each in rounds] for name in samplers}
    return without_drift(samples, statistics.geometric_mean)


def _sorting_ms() -> dict[str, float]:
    """The whole command, with its start and its end."""
    with tempfile.TemporaryDirectory() as folder:
        (lines := Path(folder, "lines")).write_text(random.Random(1).randbytes(40_000_000).hex("\n", 10))
        sort = [
            "env",
            "LC_ALL=C",
            "sort",
            "--parallel=1",
            "--buffer-size=1G",
            "--output=/dev/null",
            str(lines),
        ]

        def timed(argv: list[str]) -> float:
            start = time.monotonic()
            if child.run(argv).returncode != 0:
                raise FarsealError("sort failed")
            return (time.monotonic() - start) * 1000

        far = [*native.command(), "run", "--local=1G", "--", *sort]
        return _medians({"fits.run": lambda: timed(far), "fits.plain": lambda: timed(sort)}, 5)


def _in(unit: str, values: Mapping[str, float]) -> Cases:
    return {name: {"value": round(value, 1), "unit": unit} for name, value in values.items()}


def _miss_ns() -> dict[str, float]:
    has_two_cores = len(os.sched_getaffinity(0)) > 1
    placements = ["together", "apart", *(["spinning"] if has_two_cores else [])]
    cases = {}
    for prefix, work in (("", "clean"), ("dirty.", "dirty")):
        cases[f"{prefix}sealed"] = ("reader", work)
        cases |= {f"{prefix}floor.{placement}": (placement, work) for placement in placements}
    if has_two_cores:
        cases |= {"pair.sealed": ("reader", "pair"), "pair.floor": ("together", "pair")}
    with contextlib.ExitStack() as stack:
        readers = {
            name: stack.enter_context(_reader(role, 256 * MIB, work)) for name, (role, work) in cases.items()
        }
        misses = _medians({name: reader.ns_per_miss for name, reader in readers.items()}, 31)
    for floor in ("floor", "dirty.floor"):
        misses[floor] = min(misses[f"{floor}.{placement}"] for placement in placements)
    return misses


def _fitting_ns(work: str) -> dict[str, float]:
    with _reader("reader", GIB, work) as far, _reader("plain", GIB, work) as plain:
        return _medians({f"{work}.run": far.ns_per_operation, f"{work}.plain": plain.ns_per_operation}, 31)


def run() -> Cases:
    return _in("ns", _miss_ns() | _fitting_ns("map") | _fitting_ns("spawn")) | _in("ms", _sorting_ms())


def scale() -> Cases:
    if machine.ram_bytes() < 15 * GIB:
        raise FarsealError("this benchmark needs 15 GiB of memory, since its memory node is on this machine")
    with _reader("reader", GIB) as small, _reader("reader", 10 * GIB) as large:
        misses = _medians({"miss.1g": small.ns_per_miss, "miss.10g": large.ns_per_miss}, 41)
        tables = {"metadata.1g": small.metadata_per_page(), "metadata.10g": large.metadata_per_page()}
    return _in("ns", misses) | _in("bytes", tables)
