"""Measures what a folder lacks, then draws everything that it holds."""

import os
from collections.abc import Sequence
from pathlib import Path

import click

from farseal.errors import FarsealError
from farseal.figures import measuring, report
from farseal.figures.profiles import MODEL, Settings
from farseal.figures.store import Panels, Record, Store, finished_panels, open_store, read_run


def run_figures(figures: Sequence[str], settings: Settings, out: Path, command: str) -> None:
    wanted = measuring.panels_of(figures, settings)
    if not out.exists() and settings.host != MODEL:
        measuring.check_room(wanted, settings)  # so that a refusal leaves nothing behind
    with open_store(out, settings, command) as store:
        finished = store.finished_panels()
        missing = [panel for panel in wanted if panel not in finished]
        if missing and settings.host != MODEL:
            store.require_same_machine()
            measuring.check_room(missing, settings)
        failed = []
        for panel in missing:
            try:
                measuring.measure_panel(panel, settings, store)
            except FarsealError as error:
                # The other panels are still worth their time.
                click.echo(f"farseal: {panel} failed: {error}", err=True)
                failed.append(panel)
        _report(store)
    if failed:
        raise FarsealError(f"{', '.join(failed)} did not finish; the same command resumes")


def _report(store: Store) -> None:
    beside: dict[str, tuple[Record, Panels]] = {}
    for folder in sorted(store.folder.iterdir()):
        try:
            if os.path.isdir(folder / "data") and (run := read_run(folder)):
                beside[folder.name] = run, finished_panels(folder)
        except FarsealError as error:
            click.echo(f"farseal: leaving out {click.format_filename(folder)}: {error}", err=True)
    report.write_report(store, beside)
