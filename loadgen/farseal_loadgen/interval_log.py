"""HdrHistogram interval logs, in nanoseconds: one of latency from the schedule, and one of wire latency."""

import io
from pathlib import Path

from hdrh.log import HistogramLogWriter

from farseal_loadgen.errors import LoadError
from farseal_loadgen.histogram import Histogram
from farseal_loadgen.whole_file import replacing

LOG_NAMES = ("latency.hlog", "wire.hlog")


class IntervalLog:
    """The files are replaced at the first interval, so a run that never starts leaves them alone."""

    def __init__(self, folder: Path) -> None:
        self.point = 0  # its place in results.json
        self._folder = folder
        self._base_time: float | None = None

    def write(self, start: float, end: float, latency: Histogram, wire: Histogram) -> None:
        """Times are seconds since the epoch."""
        is_first = self._base_time is None
        self._base_time = base_time = start if self._base_time is None else self._base_time
        for name, histogram in zip(LOG_NAMES, (latency, wire), strict=True):
            try:
                if is_first:
                    with replacing(self._folder / name) as fresh:
                        fresh.write(_heading(base_time))
                with (self._folder / name).open("a") as file:
                    file.write(f"Tag=point-{self.point},")  # the package reads tags, and does not write them
                    offset = max(0.0, start - base_time)
                    writer = HistogramLogWriter(file)
                    writer.output_interval_histogram(histogram.as_hdr(), offset, offset + end - start)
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
