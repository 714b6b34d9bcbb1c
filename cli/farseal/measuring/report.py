"""A sweep's results, written to disk after each point."""

from pathlib import Path

import click

from farseal import machine
from farseal_loadgen import results
from farseal_loadgen.accounting import Fields
from farseal_loadgen.interval_log import LOG_NAMES, IntervalLog
from farseal_loadgen.table import format_table


class Report:
    def __init__(self, folder: Path) -> None:
        self.complete = False
        self.wrong_replies = 0
        self.first_wrong: str | None = None
        self.log = IntervalLog(folder)
        self._folder = folder
        self._machine = machine.describe()
        self._points: list[Fields] = []

    def add(self, point: Fields) -> None:
        self.put(len(self._points), point)

    def put(self, place: int, point: Fields) -> None:
        """Replaces the point at index `place`, or appends `point` if `place` is just past the end."""
        if not self._points:
            results.blank_plots(self._folder)
        self._points[place : place + 1] = [point]
        self.log.flush()
        self.log.point = len(self._points)
        results.write_data(self._folder, self._machine, self._points, complete=False)

    def abandon(self) -> None:
        """Ends a run whose figures are not worth showing. Its finished points stay in the data files."""
        self.log.discard()
        if self._points:
            results.remove_plots(self._folder)

    def finish(self) -> None:
        self.log.discard()
        if not self._points:
            return
        results.write_data(self._folder, self._machine, self._points, complete=self.complete)
        results.write_plot(self._folder, self._points)
        click.echo(format_table(self._points))
        what = "Results" if self.complete else "The finished points"
        click.echo(f"\n{what} are in {self._folder}: {', '.join(results.FILE_NAMES + LOG_NAMES)}")
