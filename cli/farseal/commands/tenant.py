"""`farseal tenant`"""

from pathlib import Path

import click

from farseal.command_line.options import FILE, Group
from farseal.errors import FarsealError
from farseal.memnode.reload_socket import request_reload
from farseal.memnode.tenants import add_tenant, change_tenant, list_tenants, remove_tenant
from farseal.page import PAGE_BYTES
from farseal.units import SIZE, format_size

_QUOTA_HELP = "The most that it may hold on each node."
_tenants_option = click.option("--tenants", required=True, type=FILE, help="The nodes' tenants file.")


def _usable(_context: click.Context, _option: click.Parameter, quota: int | None) -> int | None:
    if quota and quota < PAGE_BYTES:
        raise click.BadParameter(f"{quota} bytes is less than a page; give a unit, as in {quota}M")
    return quota


class _AddsByDefault(Group):
    """`add` may be left out, even before a name such as `remove`: one name and a credential mean it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in ctx.help_option_names and not ctx.resilient_parsing:
            given, extra, _ = add.make_parser(click.Context(add, resilient_parsing=True)).parse_args(
                list(args)
            )
            has_credential = isinstance(given.get("credential"), str) and "--new-secret" not in args
            if not extra and (has_credential or args[0] not in self.commands):
                args = ["add", *args]
        return super().parse_args(ctx, args)


@click.group(cls=_AddsByDefault)
def tenant() -> None:
    """Add, change, remove and list the tenants of memory nodes.

    These edit a tenants file. A running node reads it again on SIGHUP, or on `farseal tenant reload`.
    The word `add` may be left out.

    \b
    Example:
      farseal tenant add search --quota 8G --tenants tenants.txt --credential search.cred
    """


@tenant.command()
@click.argument("name")
@click.option("--tenants", required=True, type=FILE, help="The nodes' file, which is made or added to.")
@click.option("--credential", required=True, type=FILE, help="The tenant's file, which must be new.")
@click.option("--quota", type=SIZE, callback=_usable, help=f"{_QUOTA_HELP}  [default: no limit]")
def add(name: str, tenants: Path, credential: Path, quota: int | None) -> None:
    """Make a tenant with a new secret.

    \b
    Example:
      farseal tenant add search --quota 8G --tenants tenants.txt --credential search.cred
    """
    add_tenant(name, quota, tenants, credential)


@tenant.command()
@click.argument("name")
@_tenants_option
@click.option("--quota", type=SIZE, callback=_usable, help=_QUOTA_HELP)
@click.option("--no-quota", is_flag=True, help="Let it hold any amount.")
@click.option("--new-secret", is_flag=True, help="Rotate its secret. Running programs keep their memory.")
@click.option("--credential", type=FILE, help="For the new secret: the tenant's present file, or a new one.")
def change(
    name: str, tenants: Path, quota: int | None, no_quota: bool, new_secret: bool, credential: Path | None
) -> None:
    """Change a tenant's quota, or its secret.

    \b
    Examples:
      farseal tenant change search --quota 16G --tenants tenants.txt
      farseal tenant change search --new-secret --tenants tenants.txt --credential search.cred
    """
    if no_quota and quota is not None:
        raise click.UsageError("give --quota or --no-quota, but not both")
    if new_secret != (credential is not None):
        raise click.UsageError("--new-secret and --credential go together")
    if quota is None and not no_quota and not new_secret:
        raise click.UsageError("say what to change: --quota, --no-quota or --new-secret")
    change_tenant(name, tenants, "" if no_quota else quota, credential)


@tenant.command()
@click.argument("name")
@_tenants_option
def remove(name: str, tenants: Path) -> None:
    """Revoke a tenant.

    A node that reloads the file ends the tenant's sessions, and erases their memory.

    \b
    Example:
      farseal tenant remove search --tenants tenants.txt
    """
    remove_tenant(name, tenants)


@tenant.command("list")
@_tenants_option
def list_(tenants: Path) -> None:
    """Show the tenants and their quotas, but no secret.

    \b
    Example:
      farseal tenant list --tenants tenants.txt
    """
    quotas = list_tenants(tenants)
    width = max(map(len, quotas), default=0)
    for name, quota in quotas.items():
        click.echo(f"{name:{width}}  {'no quota' if quota is None else format_size(quota)}")


@tenant.command()
@click.argument("pid", type=click.IntRange(1))
@click.option("--tenants", type=FILE, help="Hand it this file's tenants, if it cannot read the file itself.")
def reload(pid: int, tenants: Path | None) -> None:
    """Have a running node reload its tenants, and show what changed.

    It does what SIGHUP does, but waits, and fails if the node refuses the file. Run it on the node's machine.

    \b
    Example:
      farseal tenant reload 4242
    """
    outcome = request_reload(pid, tenants)
    if not outcome.succeeded:
        raise FarsealError(outcome.line)
    click.echo(outcome.line)
