"""Runs a workload once, plainly or under `farseal run`."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from farseal.benchmarks.guest_reader import PAGE_BYTES
from farseal.benchmarks.real_programs.trial import Trial
from farseal.benchmarks.real_programs.workloads import Workload

STATS = "stats.json"  # in the trial's folder

# Older builds lack the last four.
_COUNTERS = (
    *("faults", "fetches", "prefetches", "writebacks"),
    *("write_faults", "prefetches_used", "prefetches_wasted", "stalled_ns"),
)
_NO_CAP = 1 << 32


@dataclass(frozen=True)
class Outcome:
    digest: str  # of the output
    seconds: float
    counts: dict[str, int]  # summed over the workload's paged programs
    peaks: list[int]  # the most local bytes of each of them


def far_prefix(farseal: Sequence[str], local_bytes: int, memnode: str | None = None) -> list[str]:
    node = [f"--memnode={memnode}"] if memnode else []
    return [*farseal, "run", f"--local={local_bytes}", f"--stats={STATS}", *node, "--"]


def once(
    run: Callable[[Trial], bytes], compiled: Path, prefix: Sequence[str] = (), shrink: int = 1
) -> Outcome:
    """There are counts and peaks only if the prefix writes STATS."""
    counts: dict[str, int] = {}
    peaks = []
    with tempfile.TemporaryDirectory() as folder:

        def add_counts() -> None:
            if (path := Path(folder, STATS)).exists():
                stats = json.loads(path.read_text())
                counts.update(
                    {name: counts.get(name, 0) + stats[name] for name in _COUNTERS if name in stats}
                )
                peaks.append(stats["peak_local_bytes"])

        trial = Trial(Path(folder), compiled, prefix, shrink, add_counts)
        return Outcome(hashlib.sha256(run(trial)).hexdigest(), trial.seconds, counts, peaks)


def far_bytes(workload: Workload, compiled: Path, farseal: Sequence[str], shrink: int = 1) -> int:
    """The peak with no cap. Of Redis's two starts it is that of the second, which does not fork."""
    return once(workload.without_fork or workload.run, compiled, far_prefix(farseal, _NO_CAP), shrink).peaks[
        -1
    ]


def cap_bytes(size: int, percent: int) -> int:
    return size * percent // 100 // PAGE_BYTES * PAGE_BYTES
