"""`farseal gateway`"""

import json
import os
import secrets
import stat
import sys
from pathlib import Path

import click

from farseal.command_line.options import FILE, Group
from farseal.errors import FarsealError
from farseal.gateway import config, control, key_record


def _read(file: Path) -> config.Config:
    settings = config.read(file)
    mode = file.stat().st_mode
    if stat.S_ISREG(mode) and mode & stat.S_IROTH:
        click.echo(f"farseal: warning: every user can read the keys in {file}: `chmod 600` it", err=True)
    if exposed := sum("ctr" in peer.accept for peer in settings.peers):
        click.echo(
            f'farseal: warning: {file} accepts "ctr" from {_counted(exposed, "peer")},'
            " so altered and replayed packets are delivered",
            err=True,
        )
    return settings


def _make_output_private() -> None:
    """The shell makes the file of `> FILE` with the user's umask, or keeps the mode that it had."""
    if sys.stdout is None:
        raise FarsealError("standard output is closed")
    mode = os.fstat(sys.stdout.fileno()).st_mode
    if stat.S_ISREG(mode) and mode & (stat.S_IRWXG | stat.S_IRWXO):
        try:
            os.fchmod(sys.stdout.fileno(), mode & stat.S_IRWXU)
        except OSError as error:
            raise FarsealError(
                f"others can open the file that the key would go to, and `chmod` failed: {error.strerror}"
            ) from error


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _describe_rule(rule: config.Rule) -> str:
    if rule.kind not in ("tcp", "udp"):
        return rule.kind
    return f"{rule.kind}:{rule.ports[0]}" + (f"-{rule.ports[-1]}" if len(rule.ports) > 1 else "")


def _summary(settings: config.Config) -> str:
    keys = _counted(sum(len(peer.secrets) for peer in settings.peers), "key")
    traffic = ", ".join(map(_describe_rule, settings.protect))
    peers = _counted(len(settings.peers), "peer")
    return f"{settings.name} on {settings.interface}, protecting {traffic} with {peers} and {keys}"


@click.group(cls=Group)
def gateway() -> None:
    """Encrypt and authenticate RDMA and paging traffic between sites.

    It is NET-SM4's design, with SM4-GCM in the kernel.

    \b
    Example:
      farseal gateway key                 # once; both sites get the same key
      farseal gateway attach paris.toml   # as root, on each site's router
      farseal gateway status wan0
      farseal gateway detach wan0

    \b
    paris.toml, whose mirror image is berlin.toml:
      format = 1
      name = "paris"
      interface = "wan0"
      protect = ["roce", "tcp:7100"]
      [peers.berlin]
      networks = ["10.2.0.0/16"]
      keys.1 = "THE KEY"
    """


@gateway.command()
def key() -> None:
    """Print a new random key. A file that it goes to becomes private.

    \b
    Example:
      farseal gateway key
    """
    _make_output_private()
    click.echo(secrets.token_hex(config.SECRET_BYTES))


@gateway.command()
@click.argument("file", type=FILE)
def check(file: Path) -> None:
    """Check a file, and change nothing. Needs no privilege.

    \b
    Example:
      farseal gateway check paris.toml
    """
    click.echo(f"valid: {_summary(_read(file))}")


@gateway.command()
@click.argument("file", type=FILE)
def attach(file: Path) -> None:
    """Start a gateway, or change a running one. No packet is lost, and it stays until `detach`.

    \b
    Example:
      farseal gateway attach paris.toml
    """
    settings = _read(file)
    replaced = control.attach(settings, key_record.path())
    if replaced is control.Replaced.ANOTHER_RELEASE and any(peer.mode == "gcm" for peer in settings.peers):
        click.echo(
            "farseal: warning: this replaced a gateway of another release. A peer that has only bare CTR is"
            ' cut off until it upgrades too, or until this file has `mode = "ctr"`:'
            ' see "Upgrading two sites" in docs/gateway.md',
            err=True,
        )
    verb = "attached" if replaced is control.Replaced.NOTHING else "updated"
    largest = control.status(settings.interface)["largest_packet"]
    click.echo(f"{verb} {_summary(settings)}; protected packets can have up to {largest} bytes")


@gateway.command()
@click.argument("interface")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of tables.")
def status(interface: str, as_json: bool) -> None:
    """Show a gateway's counters, and the keys in use.

    \b
    Example:
      farseal gateway status wan0
    """
    found = control.status(interface)
    for warning in found["warnings"]:
        click.echo(f"farseal: warning: {warning}", err=True)
    if as_json:
        click.echo(json.dumps(found))
        return
    click.echo(
        f"{found['name']} on {interface}: UDP port {found['port']}, "
        f"packets of up to {found['largest_packet']} bytes, "
        f"{_counted(found['blocks'], 'block')} and {_counted(found['rounds'], 'round')} a pass\n"
    )
    dropped = {f"dropped: {name}": count for name, count in found["dropped"].items()}
    for name, count in (found["counters"] | dropped).items():
        click.echo(f"{name:<24}{count:>18,}")
    click.echo(f"\n{'peer':<24}{'key':>6}{'encrypted':>16}{'decrypted':>16}  accepts")
    in_use = [each for each in found["keys"] if each["sending"] or each["decrypted"]]
    for each in in_use:
        counts = f"{each['switch_id']:>6}{each['encrypted']:>16,}{each['decrypted']:>16,}"
        sending = f"  sending {each['mode']}" if each["sending"] else ""
        click.echo(f"{each['peer']:<24}{counts}  {','.join(each['accept']):<7}{sending}".rstrip())
    if idle := len(found["keys"]) - len(in_use):
        click.echo(f"and {_counted(idle, 'key')} not used since the last attach")


@gateway.command()
@click.argument("interface")
def detach(interface: str) -> None:
    """Remove a gateway. The traffic that it protected then crosses in the clear.

    \b
    Example:
      farseal gateway detach wan0
    """
    control.detach(interface)
    click.echo(f"detached from {interface}, whose traffic is no longer protected")
