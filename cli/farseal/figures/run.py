"""Measures what a folder lacks, then draws everything that it holds."""

from collections.abc import Sequence
from pathlib import Path

import click

from farseal.errors import FarsealError
from farseal.figures import measuring, page
from farseal.figures.claims import judge_claims
from farseal.figures.profiles import Settings
from farseal.figures.store import Store, open_store


def run_figures(figures: Sequence[str], settings: Settings, out: Path, command: str) -> None:
    wanted = measuring.panels_of(figures, settings)
    if not out.exists():
        measuring.check_room(wanted, settings)  # so that a refusal leaves nothing behind
    with open_store(out, settings, command) as store:
        finished = store.finished_panels()
        missing = [panel for panel in wanted if panel not in finished]
        if missing:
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
    panels = store.finished_panels()
    if not panels:
        return
    from farseal.figures.plots import render_figures  # matplotlib takes a second to import

    images = render_figures(store.run, panels)
    for name, image in images.items():
        store.write(name, image)
    claims = judge_claims(panels)
    text = page.render_page(store.run, panels, claims, images)
    store.write("README.md", text.encode(errors="replace"))  # the folder's name need not be UTF-8
    click.echo(page.render_verdicts(store.run, panels, claims))
    folder = click.format_filename(store.folder)
    click.echo(f"\nThe plots, the data and the reasons are in {folder}: start with README.md")
