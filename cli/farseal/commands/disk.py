"""`farseal disk`"""

from pathlib import Path

import click

from farseal.command_line.metrics_option import Metrics, job_metrics_option
from farseal.command_line.paging_options import paging_options
from farseal.disk import BLOCK_BYTES, DISK_SIZE, become_server, listen_privately, server_command, uri_of
from farseal.paging import Paging
from farseal.units import format_size


@click.command()
@click.option("--size", required=True, type=DISK_SIZE, help="The disk's size, a multiple of 4K.")
@click.option(
    "--socket",
    "socket_path",
    required=True,
    type=click.Path(readable=False, path_type=Path),
    help="The Unix socket to make. Only you can open it.",
)
@job_metrics_option
@paging_options("disk")
def disk(size: int, socket_path: Path, paging: Paging, metrics: Metrics) -> None:
    """Export sealed far memory as an NBD disk, until SIGINT or SIGTERM.

    Prints `listening on URI` when it is ready. The disk starts as zeros, and its contents last only as long
    as this process.

    \b
    Example:
      farseal disk --size 4G --socket disk.sock --memnode tcp://127.0.0.1:7100
    """
    if size % BLOCK_BYTES:
        raise click.BadParameter("must be a multiple of 4K", param_hint="'--size'")
    greeting = f"listening on {uri_of(socket_path)} with {format_size(size)}"
    greeting += "; the contents last only as long as this process"
    if paging.fabric == "shm":
        greeting += ", and stay in this machine's RAM without --memnode"
    command = server_command(paging, size, socket_path, greeting=greeting)
    listener = listen_privately(socket_path)
    metrics.export()
    become_server(command, listener)
