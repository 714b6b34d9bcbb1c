"""HdrHistogram interval logs, in nanoseconds: one of latency from the schedule, and one of wire latency."""

import contextlib
import io
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from hdrh.log import HistogramLogWriter

from farseal_loadgen.errors import LoadError
from farseal_loadgen.histogram import Histogram
from farseal_loadgen.whole_file import replacing

LOG_NAMES = ("latency.hlog", "wire.hlog")


class IntervalLog:
    """Holds its lines back until `flush`, so a run that finishes no point leaves the files alone."""

    def __init__(self, folder: Path) -> None:
        self.point = 0  # its place in results.json
        self._folder = folder
        self._base_time: float | None = None
        self._held: dict[str, IO[str]] = {}
        self._begun: set[str] = set()

    def write(self, start: float, end: float, latency: Histogram, wire: Histogram) -> None:
        """Times are seconds since the epoch."""
        self._base_time = start if self._base_time is None else self._base_time
        offset = max(0.0, start - self._base_time)
        for name, histogram in zip(LOG_NAMES, (latency, wire), strict=True):
            with self._writing(name):
                if name not in self._held:
                    self._held[name] = tempfile.TemporaryFile("w+", dir=self._folder)  # noqa: SIM115
                file = self._held[name]
                file.write(f"Tag=point-{self.point},")  # the package reads tags, and does not write them
                writer = HistogramLogWriter(file)
                writer.output_interval_histogram(histogram.as_hdr(), offset, offset + end - start)

    def flush(self) -> None:
        """Adds the held lines to the files. The first call replaces an earlier run's files."""
        for name in LOG_NAMES:
            with self._writing(name):
                if name not in self._begun:
                    with replacing(self._folder / name) as fresh:
                        fresh.write(_heading(self._base_time or time.time()))
                    self._begun.add(name)
                if held := self._held.pop(name, None):
                    with held, (self._folder / name).open("a") as file:
                        held.seek(0)
                        shutil.copyfileobj(held, file)

    def discard(self) -> None:
        """Drops the held lines, which are those of an unfinished point."""
        while self._held:
            with contextlib.suppress(OSError):
                self._held.popitem()[1].close()

    @contextlib.contextmanager
    def _writing(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise LoadError(f"cannot write {self._folder / name}: {error.strerror}") from error


def _heading(base_time: float) -> bytes:
    text = io.StringIO()
    writer = HistogramLogWriter(text)
    writer.output_log_format_version()
    # The package's own method for this line fails.
    writer.output_comment(f"[StartTime: {base_time:f} (seconds since epoch)]")
    writer.output_base_time(1000 * base_time)
    writer.output_legend()
    return text.getvalue().encode()
