"""The options of the commands that speak SMT."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from farseal.command_line.options import EXISTING_FILE, Command, with_options
from farseal.errors import FarsealError
from farseal.smt import Endpoint, address_to_reach
from farseal_loadgen.address import Address

SCHEMES = ("smt+ip", "smt")


@dataclasses.dataclass(frozen=True)
class SmtOptions:
    identity: Path | None = None
    record_crypto: str = "cpu"
    pad_to: int = 1
    server_name: str = "server"
    record_cipher: str = "aes-128-gcm"
    ticket: str | None = None
    no_forward_secrecy: bool = False

    def checked_for(self, address: Address | None, needs_udp: object = False) -> "SmtOptions | None":
        """Checks the options against the address. Returns them for an SMT address, and otherwise None."""
        if address is None or address.scheme not in SCHEMES:
            if given := next(
                (name for name, usual in vars(SmtOptions()).items() if getattr(self, name) != usual), None
            ):
                raise click.UsageError(f"--{given.replace('_', '-')} needs an smt:// address")
            return None
        if self.identity is None:
            raise click.UsageError(
                f"{address.scheme}:// needs --identity; `farseal smt certs FOLDER` makes files for a trial"
            )
        if self.no_forward_secrecy and not self.ticket:
            raise click.UsageError("--no-forward-secrecy needs --ticket")
        if needs_udp:
            raise click.UsageError("--pcap and --enable-nic-timestamps are for udp://")
        return self

    def _endpoint(self, address: str, **more: Any) -> Endpoint:
        assert self.identity
        return Endpoint(
            self.identity,
            address,
            cipher=self.record_cipher,
            crypto=self.record_crypto,
            pad_to=self.pad_to,
            **more,
        )

    def server(self, address: Address) -> Endpoint:
        return self._endpoint(str(address), serves=True)

    def client(self, server: Address, deadline: float | None = None) -> Endpoint:
        return self._endpoint(address_to_reach(str(server)), deadline=deadline)

    def connect(self, client: Endpoint, server: Address) -> int:
        """Waits until the server has accepted the session."""
        session = client.connect(str(server), self.server_name, self.ticket, not self.no_forward_secrecy)
        try:
            client.wait(session)
        except FarsealError as error:
            raise FarsealError(f"cannot start a session with {server}: {error}") from error
        return session


def smt_options(client: bool) -> Callable[[Command], Command]:
    """Adds the options to a command, which gets them as one `smt: SmtOptions` argument."""
    option = functools.partial(click.option, show_default=True)
    choice = functools.partial(click.Choice, case_sensitive=False)
    options = [
        option(
            "--identity",
            type=EXISTING_FILE,
            help="SMT: this end's key and certificate.",
        ),
        option(
            "--record-crypto", type=choice(["cpu", "rnic"]), default="cpu", help="SMT: what seals records."
        ),
        option(
            "--pad-to",
            type=click.IntRange(1, 65536),
            default=1,
            help="SMT: pad messages to a multiple of this.",
        ),
    ]
    if client:
        options += [
            option("--server-name", default="server", help="SMT: the name in the server's certificate."),
            option(
                "--record-cipher",
                type=choice(["aes-128-gcm", "aes-256-gcm"]),
                default="aes-128-gcm",
                help="SMT: how records are sealed.",
            ),
            option(
                "--ticket",
                type=click.Path(readable=False),
                metavar="FILE|dns:NAME",
                help="SMT: use the 0-RTT exchange, with this SMT-ticket.",
            ),
            option("--no-forward-secrecy", is_flag=True, help="SMT: keep to the ticket's key."),
        ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_smt(**arguments: Any) -> Any:
            given = {name: arguments.pop(name) for name in vars(SmtOptions()) if name in arguments}
            return command(smt=SmtOptions(**given), **arguments)

        return with_options(with_smt, *options)

    return decorate
