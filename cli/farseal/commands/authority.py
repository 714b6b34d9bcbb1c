"""`farseal authority`"""

import select
from pathlib import Path

import click

from farseal import authority as service
from farseal.command_line.options import EXISTING_FILE, FILE, FOLDER, Group
from farseal.signals import stop_requests

_EXISTING_FOLDER = click.Path(file_okay=False, exists=True, path_type=Path)


@click.group(cls=Group)
def authority() -> None:
    """Admit the compute nodes that hand regions to each other.

    \b
    Example:
      farseal authority create ours
      farseal authority enrol ours mapper --out mapper.pem
      farseal authority serve ours --listen tcp://0.0.0.0:7200
    """


@authority.command()
@click.argument("folder", type=FOLDER)
def create(folder: Path) -> None:
    """Make an authority's keys in a new folder. It allows this build's library.

    \b
    Example:
      farseal authority create ours
    """
    service.create(folder)


@authority.command()
@click.argument("folder", type=_EXISTING_FOLDER)
@click.argument("name")
@click.option("--out", required=True, type=FILE, help="A new file.")
def enrol(folder: Path, name: str, out: Path) -> None:
    """Make a machine's key and certificate.

    \b
    Example:
      farseal authority enrol ours mapper --out mapper.pem
    """
    service.enrol(folder, name, out)


@authority.command()
@click.argument("folder", type=_EXISTING_FOLDER)
@click.argument("library", required=False, type=EXISTING_FILE)
def allow(folder: Path, library: Path | None) -> None:
    """Allow the measurement of a libfarseal.so. By default, this build's.

    \b
    Example:
      farseal authority allow ours
    """
    service.allow(folder, library)


@authority.command()
@click.argument("folder", type=_EXISTING_FOLDER)
@click.option("--listen", required=True, metavar="URL", help="tcp://HOST:PORT. Port 0 takes any free one.")
def serve(folder: Path, listen: str) -> None:
    """Admit nodes until SIGINT or SIGTERM. Prints `listening on URL` when it is ready.

    \b
    Example:
      farseal authority serve ours --listen tcp://127.0.0.1:7200
    """
    with service.serving(folder, listen) as url, stop_requests() as stop:
        click.echo(f"listening on {url}")
        select.select([stop], [], [])
