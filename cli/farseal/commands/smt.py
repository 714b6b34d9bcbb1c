"""`farseal smt`"""

import socket
from ctypes import c_bool, c_uint16
from pathlib import Path

import click

from farseal import native
from farseal.command_line.options import EXISTING_FILE, FOLDER, Group
from farseal.command_line.smt_options import SCHEMES, SmtOptions, smt_options
from farseal.errors import FarsealError
from farseal.signals import stop_requests
from farseal.smt import make_certificates, ticket_arguments
from farseal_loadgen.address import Address
from farseal_loadgen.errors import LoadError

_TXT_STRING = 255
_TXT_SECONDS = 600  # a ticket that is given out has half an hour left


def _address(_context: click.Context, _option: click.Parameter, url: str) -> Address:
    try:
        return Address.parse(url, ("tcp", *SCHEMES))
    except LoadError as error:
        raise click.BadParameter(str(error)) from error


@click.group(cls=Group)
def smt() -> None:
    """Certificates, tickets and a proxy for encrypted RPCs.

    \b
    Example:
      farseal smt certs trial
      farseal serve rocksdb --listen smt://127.0.0.1:7000 --identity trial/server.pem
    """


@smt.command()
@click.argument("folder", type=FOLDER)
@click.argument("names", nargs=-1)
def certs(folder: Path, names: tuple[str, ...]) -> None:
    """Make FOLDER/NAME.pem for a trial, under one root. The names are server and client unless given.

    \b
    Example:
      farseal smt certs trial
    """
    for name in names or ("server", "client"):
        make_certificates(folder, name)
        click.echo(folder / f"{name}.pem")


@smt.command()
@click.argument("url", callback=_address)
@click.option("--identity", required=True, type=EXISTING_FILE, help="This end's key and certificate.")
@click.option("--server-name", default="server", show_default=True, help="The name in its certificate.")
@click.option("--zone", metavar="NAME", help="Print a zone file's TXT record for this DNS name.")
def ticket(url: Address, identity: Path, server_name: str, zone: str | None) -> None:
    """Print a server's SMT-ticket. It is good for at least half an hour.

    \b
    Example:
      farseal smt ticket smt://127.0.0.1:7000 --identity trial/client.pem > server.ticket
    """
    if url.scheme not in SCHEMES:
        raise click.UsageError("a ticket comes from an smt:// server")
    with SmtOptions(identity).client(url) as client:
        try:
            text = client.fetch_ticket(str(url), server_name)
        except FarsealError as error:
            raise FarsealError(f"cannot get a ticket from {url}: {error}") from error
    strings = " ".join(f'"{text[start : start + _TXT_STRING]}"' for start in range(0, len(text), _TXT_STRING))
    click.echo(f"{zone.rstrip('.')}. {_TXT_SECONDS} IN TXT {strings}" if zone else text)


def _enter(listen: Address, to: Address, options: SmtOptions) -> bool:
    family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
    with (
        options.client(to) as client,
        socket.create_server((listen.host, listen.port), family=family, backlog=1024) as listener,
    ):
        client.disconnect(options.connect(client, to))  # so that a mistake shows now
        listener.setblocking(False)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        session = ticket_arguments(options.server_name, options.ticket, not options.no_forward_secrecy)
        with stop_requests() as stop:
            click.echo(f"listening on {Address(listen.host, listener.getsockname()[1], 'tcp')}")
            return bool(
                native.call(
                    "farseal_smt_proxy_entrance",
                    c_bool,
                    client.handle,
                    listener.fileno(),
                    str(to).encode(),
                    *session,
                    stop,
                )
            )


def _exit(listen: Address, to: Address, options: SmtOptions) -> bool:
    with options.server(listen) as server, stop_requests() as stop:
        click.echo(f"listening on {server.url}")
        return bool(
            native.call(
                "farseal_smt_proxy_exit", c_bool, server.handle, to.host.encode(), c_uint16(to.port), stop
            )
        )


@smt.command()
@click.option("--listen", required=True, callback=_address, metavar="URL", help="Port 0 takes any free one.")
@click.option("--to", required=True, callback=_address, metavar="URL", help="The other proxy, or the server.")
@smt_options(client=True)
def proxy(listen: Address, to: Address, smt: SmtOptions) -> None:
    """Carry TCP connections, such as Redis's, over SMT. One runs at each end, until SIGINT or SIGTERM.

    \b
    Example:
      farseal smt proxy --listen smt://127.0.0.1:7000 --to tcp://127.0.0.1:6379 --identity trial/server.pem
      farseal smt proxy --listen tcp://127.0.0.1:6380 --to smt://127.0.0.1:7000 --identity trial/client.pem
    """
    is_entrance = listen.scheme == "tcp"
    if is_entrance == (to.scheme == "tcp"):
        raise click.UsageError("one of --listen and --to must be tcp://, and the other smt://")
    smt.checked_for(to if is_entrance else listen)
    if not (_enter if is_entrance else _exit)(listen, to, smt):
        raise native.last_error()
