"""Draws a folder's figures, and writes its page."""

import click

from farseal.figures import page
from farseal.figures.store import Panels, Record, Store


def write_report(store: Store, beside: dict[str, tuple[Record, Panels]]) -> None:
    """`beside` has the run and the finished panels of each folder directly inside this one."""
    panels = store.finished_panels()
    if not panels:
        return
    from farseal.figures.plots import render_figures  # matplotlib takes a second to import

    images = render_figures(store.run, panels)
    for name, image in images.items():
        store.write(name, image)
    text = page.render_page(store.run, panels, images, beside)
    store.write("README.md", text.encode(errors="replace"))  # the folder's name need not be UTF-8
    click.echo(page.render_verdicts(store.run, panels))
    folder = click.format_filename(store.folder)
    click.echo(f"\nThe plots and the data are in {folder}: start with README.md")
