"""A sweep's results, written to disk after each point."""

from collections import Counter
from pathlib import Path

import click

from farseal import machine
from farseal.errors import FarsealError
from farseal_loadgen import results
from farseal_loadgen.accounting import Fields
from farseal_loadgen.curves import Run
from farseal_loadgen.generator import LoadGenerator
from farseal_loadgen.interval_log import LOG_NAMES, IntervalLog
from farseal_loadgen.samples import with_few_samples
from farseal_loadgen.table import format_table


class Report:
    """An earlier run's files stay as they are until this one has a point, and then none of them stays."""

    def __init__(self, folder: Path) -> None:
        self.log = IntervalLog(folder)
        self.points: list[Fields] = []
        self._folder = folder
        self._machine = machine.describe()
        self._wrong_replies: Counter[str] = Counter()  # by curve
        self._first_wrong: str | None = None

    def put(self, place: int, point: Fields) -> None:
        """Replaces the point at index `place`, or appends `point` if `place` is just past the end."""
        if not self.points:
            results.blank_plots(self._folder)
        self.points[place : place + 1] = [with_few_samples(point)]
        self.log.flush()
        results.write_data(self._folder, self._machine, self.points, complete=False)

    def count_wrong_replies(self, curve: str, generator: LoadGenerator) -> None:
        self._wrong_replies[curve] += generator.wrong_replies
        self._first_wrong = self._first_wrong or generator.first_wrong

    def refuse_wrong_replies(self) -> None:
        if not (wrong := +self._wrong_replies):
            return
        message = f"{wrong.total():,} replies had the wrong content, warm-ups included"
        if len(self._wrong_replies) > 1:
            message += f" ({'; '.join(f'{curve}: {count:,}' for curve, count in wrong.items())})"
        raise FarsealError(f"{message}. The first: {self._first_wrong}" if self._first_wrong else message)

    def abandon(self) -> None:
        """Ends a run whose figures are not worth showing. Its finished points stay in the data files."""
        self.log.discard()
        if self.points:
            results.remove_plots(self._folder)

    def finish(self, complete: bool) -> None:
        self.log.discard()
        if not self.points:
            return
        run = Run(self.points, self._machine, complete)
        results.write_data(self._folder, self._machine, self.points, complete=complete)
        results.write_plot(self._folder, run)
        click.echo(format_table(run))
        what = "Results" if complete else "The finished points"
        click.echo(f"\n{what} are in {self._folder}: {', '.join(results.FILE_NAMES + LOG_NAMES)}")
