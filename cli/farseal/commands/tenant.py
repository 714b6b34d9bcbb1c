"""`farseal tenant`"""

from pathlib import Path

import click

from farseal.command_line.options import FILE
from farseal.memnode.tenants import add_tenant
from farseal.units import SIZE


@click.command()
@click.argument("name")
@click.option("--tenants", required=True, type=FILE, help="The nodes' file, which is made or added to.")
@click.option("--credential", required=True, type=FILE, help="The tenant's file, which must be new.")
@click.option("--quota", type=SIZE, help="The most that it may hold on each node.  [default: no limit]")
def tenant(name: str, tenants: Path, credential: Path, quota: int | None) -> None:
    """Make a tenant with a new secret.

    A node reads its tenants file when it starts.

    \b
    Example:
      farseal tenant search --quota 8G --tenants tenants.txt --credential search.cred
    """
    add_tenant(name, quota, tenants, credential)
