"""A trace file, as dilos/trace.h and docs/formats.md lay it out."""

import enum
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from farseal.errors import FarsealError
from farseal.replay import DISCARDED

_FORMAT = 1
_FIELDS = np.dtype(
    [
        ("time_ns", "<u8"),
        ("page", "<u8"),
        ("wait_ns", "<u8"),
        ("thread", "<u4"),
        ("space", "<u2"),
        ("kind", "u1"),
        ("writing", "?"),
    ]
)
_PAGE_NUMBER_BITS = 35


class Kind(enum.IntEnum):
    START = 0
    MISS = 1
    FILL = 2
    WRITE = 3
    WAIT = 4
    NEEDLESS = 5
    PREFETCH = 6
    FILL_AHEAD = 7
    EVICT = 8
    DISCARD = 9


FAULTS = (Kind.MISS, Kind.FILL, Kind.WRITE, Kind.WAIT, Kind.NEEDLESS)


@dataclass(frozen=True)
class Trace:
    cap_pages: int
    records: NDArray[np.void]  # in order of time, without the first

    def of(self, *kinds: Kind) -> NDArray[np.void]:
        return self.records[np.isin(self.records["kind"], kinds)]

    @property
    def seconds(self) -> float:
        times = self.records["time_ns"]
        return float(times[-1] - times[0]) / 1e9

    def accesses(self) -> NDArray[np.uint64]:
        """For replay.misses(). A page that came ahead of need counts as used."""
        kept = self.of(Kind.MISS, Kind.FILL, Kind.WRITE, Kind.PREFETCH, Kind.FILL_AHEAD, Kind.DISCARD)
        pages = kept["page"] | kept["space"].astype(np.uint64) << np.uint64(_PAGE_NUMBER_BITS)
        pages[kept["kind"] == Kind.DISCARD] |= DISCARDED
        return np.asarray(pages, np.uint64)


def read(path: Path) -> Trace:
    try:
        records = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise FarsealError(f"{path} is not a trace, or has been cut short ({error})") from error
    # Every later format will keep these two fields of the first record.
    if (
        records.ndim != 1
        or not len(records)
        or not {"kind", "wait_ns"} <= set(records.dtype.names or ())
        or records[0]["kind"] != Kind.START
    ):
        raise FarsealError(f"{path} is not a trace: --trace writes those")
    if (version := int(records[0]["wait_ns"])) != _FORMAT:
        raise FarsealError(f"{path} is a trace of format {version}, and this release reads format {_FORMAT}")
    if records.dtype != _FIELDS:
        raise FarsealError(f"{path} does not have a trace's fields")
    trace = Trace(int(records[0]["page"]), records[1:][np.argsort(records["time_ns"][1:], kind="stable")])
    if not len(trace.accesses()):
        raise FarsealError(f"{path} records no use of far memory")
    return trace
