"""Progress on standard error: a bar on a terminal, and one line a stage anywhere else."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn


@contextmanager
def stage(description: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share of the stage that is done."""
    console = Console(stderr=True)
    if not console.is_terminal or console.is_dumb_terminal:
        console.out(f"farseal: {description}", highlight=False)
        yield lambda _: None
        return

    columns = (
        TextColumn("farseal: {task.description:<44}"),
        BarColumn(bar_width=12),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    # A thread that redraws the bar would take a core from the server, and show in its tail latency.
    with Progress(*columns, console=console, auto_refresh=False) as bar:
        task = bar.add_task(description, total=1)
        yield lambda share: bar.update(task, completed=min(share, 0.99), refresh=True)
        bar.update(task, completed=1)
