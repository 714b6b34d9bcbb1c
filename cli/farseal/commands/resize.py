"""`farseal resize`"""

import click

from farseal import jobs
from farseal.errors import FarsealError
from farseal.units import SIZE, format_size


@click.command()
@click.argument("pid", type=click.IntRange(1))
@click.option("--local", type=SIZE, required=True, help="The new cap on resident far memory.")
def resize(pid: int, local: int) -> None:
    """Move a running job's cap on local memory, up or down.

    PID is any process of a job that `run`, `boot` or `serve` started. The command returns once the job is
    under the new cap. If that cannot be done it says why, and the job goes on with the cap that it had.

    \b
    Example:
      farseal resize 4242 --local 2G
    """
    job = jobs.find(pid)
    before = job.read()
    if refusal := job.resize(local):
        raise FarsealError(f"job {job.id} cannot have --local {format_size(local)}: {refusal}")
    was = f", and had {format_size(before['counters']['cap_bytes'])}" if before else ""
    click.echo(f"job {job.id} has a cap of {format_size(local)}{was}")
