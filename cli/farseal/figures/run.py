"""Measures what a folder lacks, then draws everything that it holds."""

import os
from collections.abc import Sequence
from pathlib import Path

import click

from farseal.errors import FarsealError
from farseal.figures import measuring, report
from farseal.figures.profiles import MODEL, Settings
from farseal.figures.site import MachineLostError, Site
from farseal.figures.store import Panels, Record, Store, finished_panels, open_store, read_run


def run_figures(
    figures: Sequence[str], settings: Settings, out: Path, command: str, site: Site | None = None
) -> None:
    site = site or Site()
    wanted = measuring.panels_of(figures, settings)
    is_measured, is_new = settings.host != MODEL, read_run(out) is None
    if is_measured and is_new:
        site.check(wanted, settings)  # first, so that a refusal leaves nothing behind
    with open_store(out, settings, command, site.describe) as store:
        finished = store.finished_panels()
        missing = [panel for panel in wanted if panel not in finished]
        if is_measured and missing and not is_new:
            _require_files(missing, settings, site, store)
            site.check(missing, settings)
            store.require_same_machines(site.describe())
        failure = _measure(missing, settings, store, site)
        _report(store)
    if failure:
        raise FarsealError(f"{failure}; the same command resumes")


def _require_files(missing: Sequence[str], settings: Settings, site: Site, store: Store) -> None:
    """A folder has these files' names but not their places, so they alone cannot be left out."""
    lacking = ["--testbed"] if settings.testbed and type(site) is Site else []
    for name in ("vectors", "queries", "ground_truth") if "faiss" in missing else ():
        if getattr(settings, name) and not getattr(settings.faiss, name):
            lacking.append(f"--{name.replace('_', '-')}")
    if lacking:
        raise FarsealError(
            f"{missing[-1]} cannot be measured without the file of {' and '.join(lacking)}:"
            f" {store.folder} was begun by `{store.run['command']}`"
        )


def _measure(panels: Sequence[str], settings: Settings, store: Store, site: Site) -> str | None:
    """Returns what went wrong."""
    failed = []
    for panel in panels:
        try:
            measuring.measure_panel(panel, settings, store, site)
        except MachineLostError as error:
            return str(error)
        except FarsealError as error:
            # The other panels are still worth their time.
            click.echo(f"farseal: {panel} failed: {error}", err=True)
            failed.append(panel)
    return f"{', '.join(failed)} did not finish" if failed else None


def _report(store: Store) -> None:
    beside: dict[str, tuple[Record, Panels]] = {}
    for folder in sorted(store.folder.iterdir()):
        try:
            if os.path.isdir(folder / "data") and (run := read_run(folder)):
                beside[folder.name] = run, finished_panels(folder)
        except FarsealError as error:
            click.echo(f"farseal: leaving out {click.format_filename(folder)}: {error}", err=True)
    report.write_report(store, beside)
