"""farseal authority"""

import signal
from pathlib import Path

import click

from farseal import authority as service

_FOLDER = click.Path(file_okay=False, exists=True, path_type=Path)


@click.group()
def authority() -> None:
    """Admit compute nodes, so that they can hand regions to each other.

    \b
    Example:
      farseal authority create ours
      farseal authority enrol ours mapper --out mapper.pem
      farseal authority serve ours --listen tcp://0.0.0.0:7200
    """


@authority.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def create(folder: Path) -> None:
    """Make an authority's keys in a new folder, and allow this build's library."""
    service.create(folder)


@authority.command()
@click.argument("folder", type=_FOLDER)
@click.argument("name")
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="A new file.")
def enrol(folder: Path, name: str, out: Path) -> None:
    """Make a machine's key and certificate."""
    service.enrol(folder, name, out)


@authority.command()
@click.argument("folder", type=_FOLDER)
@click.argument("library", required=False, type=click.Path(dir_okay=False, exists=True, path_type=Path))
def allow(folder: Path, library: Path | None) -> None:
    """Allow the measurement of a libfarseal.so; by default, this build's."""
    service.allow(folder, library)


@authority.command()
@click.argument("folder", type=_FOLDER)
@click.option("--listen", required=True, metavar="URL", help="tcp://HOST:PORT. Port 0 takes any free one.")
def serve(folder: Path, listen: str) -> None:
    """Admit nodes until SIGINT or SIGTERM. Prints `listening on URL` when it is ready."""
    endings = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, endings)
    with service.serving(folder, listen) as url:
        click.echo(f"listening on {url}")
        signal.sigwait(endings)
